"""`check`, `apply` and `verify` for Python programs. The parameters are the flags; None leaves one to the settings."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fixgraph.errors import FixgraphError
from fixgraph.public import Report

if TYPE_CHECKING:
    from fixgraph.project.options import Options

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]
Device = Literal["auto", "cpu", "cuda"]

# A notebook that calls `apply` on itself is run by that call, and would come to it again.
NESTED = Report(1, [], None, None, None, "", "", [], [], ["fixgraph starts no run from inside one of its own"], 2)


def check(
    paths: Paths,
    *,
    include_possible: bool = False,
    traceback: str | None = None,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    cache: bool = True,
) -> Report:
    """Finds faults from the source alone. Runs nothing, and needs no torch. `traceback` is an error's text."""
    options = _options("check", paths, select=select, ignore=ignore, exclude=exclude, cache=cache)
    from fixgraph.commands.check import check
    from fixgraph.report.json_format import published

    return published(check(options, include_possible, traceback))


def apply(
    paths: Paths,
    command: Sequence[str] = (),
    *,
    dry_run: bool = False,
    no_verify: bool = False,
    state: Literal["reset", "detach"] | None = None,
    harness: bool = False,
    changed_since: str | None = None,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    python: StrPath | None = None,
    steps: int | None = None,
    until_failure: bool = False,
    timeout: float | None = None,
    device: Device | None = None,
    allow_network: bool | None = None,
    allow_write: Sequence[StrPath] | None = None,
    allow_uncontained: bool | None = None,
    cache: bool = True,
) -> Report:
    """Runs the program, fixes its graph faults, verifies the fixes, and writes them unless this is a dry run."""
    options = _options("apply", **locals())
    from fixgraph.commands.apply import apply
    from fixgraph.jobs.user import User
    from fixgraph.report.json_format import published

    return NESTED if _is_in_a_run() else published(apply(options, User()))


def verify(
    path: StrPath,
    against: StrPath,
    command: Sequence[str] = (),
    *,
    python: StrPath | None = None,
    steps: int | None = None,
    until_failure: bool = False,
    timeout: float | None = None,
    device: Device | None = None,
    allow_network: bool | None = None,
    allow_write: Sequence[StrPath] | None = None,
    allow_uncontained: bool | None = None,
) -> Report:
    """Judges a patch. `path` is the code after it, and `against` a git revision or a folder before it."""
    options = _options("verify", **locals())
    from fixgraph.commands.verify import verify
    from fixgraph.jobs.user import User
    from fixgraph.report.json_format import published

    return NESTED if _is_in_a_run() else published(verify(options, os.fspath(against), User()))


def import_own_packages() -> None:
    """The user's project may be on the path, with a `verifier` or `codemods` of its own."""
    home = Path(__file__).parents[1]
    sys.path.insert(0, str(home))
    try:
        for name in ("codemods", "verifier"):
            if Path(importlib.import_module(name).__file__ or "").parent != home / name:
                raise FixgraphError(f"this process has imported another module `{name}`; use the command line")
    finally:
        del sys.path[0]


def _options(name: str, paths: Paths = (), path: StrPath | None = None, **flags: object) -> "Options":
    import_own_packages()
    from fixgraph.project.options import as_flags
    from fixgraph.project.settings import configured

    paths = paths if path is None else path
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not given:
        raise FixgraphError("no path was given")
    typed = as_flags(flags | {"command": None, "cache": None, "no_cache": flags.get("cache") is False})
    flags.pop("against", None)
    return configured(given, **flags, typed=[name, *map(str, given), *typed])


def _is_in_a_run() -> bool:
    return "FIXGRAPH_TRACE" in os.environ
