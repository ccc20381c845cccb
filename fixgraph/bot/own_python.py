"""Makes the action's virtual environment. action.yml runs this file before anything is installed.

The Python of actions/setup-python looks for libpython where a hosted runner has it. LD_LIBRARY_PATH would help on
other runners, but the user's program would inherit it. So the environment gets an interpreter that needs no variable.
"""

import sys
import sysconfig
import venv
from pathlib import Path

# The loader expands $ORIGIN to the program's folder. This is as long as `libpython3.12.so.1.0`, whose place it takes.
LINK = "$ORIGIN/libpython.so"


def create(folder: Path) -> None:
    name = str(sysconfig.get_config_var("INSTSONAME"))
    library = Path(sys.base_prefix, "lib", name)
    is_shared = library.exists() and name.endswith(".so.1.0") and len(name) == len(LINK)
    venv.create(folder, clear=True, symlinks=not is_shared)
    if is_shared:
        (folder / "bin" / Path(LINK).name).symlink_to(library)
        for copy in (folder / "bin").glob("python*"):
            copy.write_bytes(copy.read_bytes().replace(f"{name}\0".encode(), f"{LINK}\0".encode()))


if __name__ == "__main__":
    create(Path(sys.argv[1]))
