"""Prepares `make gpu-check`, with the standard library alone.

`install` makes an environment on top of this interpreter's packages, torch among them, and adds only what they lack.
It changes none of them, and uses no network. `download` fetches the wheels for that, on a connected machine.
"""

import argparse
import importlib.util
import os
import platform
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = "{}.{}".format(*sys.version_info)
GLIBC_MINORS = range(17, 29)  # pip takes only wheels with exactly the tags that it is given
PIP_FLAGS = "--quiet", "--disable-pip-version-check", "--only-binary=:all:"


def requirements() -> list[str]:
    if sys.version_info < (3, 11):  # noqa: UP036  # it is run by whatever Python the machine has
        sys.exit(f"fixgraph needs Python 3.11 or later, and {sys.executable} is {VERSION}.")
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["gpu-check"]]


def download(wheels: Path, python: str, machine: str) -> None:
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in GLIBC_MINORS)]
    target = [f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    # pip is among them because the other machine may have none.
    command = [sys.executable, "-m", "pip", "download", *PIP_FLAGS, *target, f"--dest={wheels}", "pip", *requirements()]
    if subprocess.run(command).returncode:
        sys.exit("The wheels could not be downloaded.")
    print(f"{wheels} has the wheels for Python {python} on {machine}. Copy it along with the checkout.")


def layered_environment(folder: Path) -> Path:
    """`--system-site-packages` would not do: it skips those of a virtual environment, where torch often is."""
    venv.create(folder, clear=True, symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    known = {*site.getsitepackages(), site.getusersitepackages()}
    inherited = [f"import site; site.addsitedir({path!r})" for path in sys.path if path in known]
    (own / "machine.pth").write_text("\n".join([str(ROOT), *inherited, ""]))
    return folder / "bin" / "python"


def install(folder: Path, wheels: Path) -> None:
    needed = requirements()
    if not importlib.util.find_spec("torch"):
        sys.exit(
            f"{sys.executable} has no torch, and `make gpu-check` installs none. "
            "Activate the environment that you train in, or pass TORCH_PYTHON=/path/to/python."
        )
    advice = (
        f'On a connected machine, run `make gpu-wheels FOR="--python {VERSION} --machine {platform.machine()}"`, '
        f"and copy the wheels to {wheels.resolve()}."
    )
    carried = [str(wheel / "pip") for wheel in sorted(wheels.glob("pip-*.whl"))[-1:]]
    if not carried and not importlib.util.find_spec("pip"):
        sys.exit(f"{sys.executable} has no pip, and there is no wheel of it. {advice}")
    python = layered_environment(folder.resolve())
    # The machine's settings could send pip's files elsewhere, and `--isolated` still reads its global ones.
    environment = {**os.environ, "PIP_CONFIG_FILE": os.devnull}
    pip = [str(python), *(carried or ["-m", "pip"]), "--isolated", "install", *PIP_FLAGS, "--no-index"]
    pip += [f"--find-links={wheels}"] * wheels.is_dir()

    def refusal(*arguments: str) -> str:
        done = subprocess.run([*pip, *arguments], env=environment, capture_output=True, text=True)
        return (done.stderr.strip() or "pip failed") if done.returncode else ""

    if why := refusal(*needed):
        # pip names only the first.
        missing = [f"  {one}: {error.splitlines()[-1]}" for one in needed if (error := refusal("--dry-run", one))]
        sys.exit(
            "\n".join([f"Neither {sys.executable} nor {wheels} has all that is needed:", *(missing or [why]), advice])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    installing, downloading = commands.add_parser("install"), commands.add_parser("download")
    installing.set_defaults(command=install)
    installing.add_argument("folder", type=Path)
    installing.add_argument("wheels", type=Path)
    downloading.set_defaults(command=download)
    downloading.add_argument("wheels", type=Path)
    downloading.add_argument("--python", default=VERSION, help="the other machine's version, such as 3.12")
    downloading.add_argument("--machine", default=platform.machine(), help="its `uname -m`")
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)


if __name__ == "__main__":
    main()
