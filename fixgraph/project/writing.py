"""Writes a patch whole or not at all."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from codemods.findings import Decline
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.project import atomic_replace
from fixgraph.project.files import shown


def _is_writable(path: Path) -> bool:
    """root may write anything, but the mode still says what is meant. The new file is made beside the old."""
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK) and bool(path.stat().st_mode & 0o222)


class ReadOnlyFiles:
    """Declines each edit to one as it comes up, so that the set which is verified is a set that can be written."""

    def __init__(self, enforced: bool) -> None:
        self.enforced = enforced
        self.met: dict[Path, None] = {}

    def permit(self, paths: Iterable[Path]) -> None:
        for path in (path for path in paths if not _is_writable(path)):
            self.met[path] = None
            if self.enforced:
                raise Decline(f"{shown(path)} is read-only")


def _wait_for(writer: subprocess.Popen[bytes]) -> None:
    """Waits even after Ctrl-C, so that the user can be told what has changed. Half a request writes nothing."""
    assert writer.stdin
    with contextlib.suppress(BrokenPipeError):
        writer.stdin.close()
    while writer.returncode is None:
        with contextlib.suppress(KeyboardInterrupt):
            writer.wait()


def replace_files(original: Project, patched: Mapping[Path, bytes]) -> None:
    """No file is replaced unless all can be, and all that were read still hold the same."""
    for path in patched:
        if not _is_writable(path):
            raise FixgraphError(f"{shown(path)} is read-only or gone; nothing was written")
    # The evidence is about all the files as they were read, not only the edited ones.
    for path, stored in original.sources.stored.items():
        if not os.access(path, os.R_OK) or path.read_bytes() != stored:
            raise FixgraphError(f"{shown(path)} changed while fixgraph was working; nothing was written")
    # In a session of its own, the writer gets to its end whatever becomes of fixgraph.
    request = json.dumps({str(path): data.hex() for path, data in patched.items()}).encode()
    command = [sys.executable, "-I", "-S", atomic_replace.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as writer:
        try:
            answer = writer.communicate(request)[0]
        finally:
            _wait_for(writer)
    if answer:
        name, cause = json.loads(answer)
        raise FixgraphError(f"cannot write {shown(Path(name))}: {cause}; nothing was written")
    if writer.returncode:
        raise FixgraphError("the process that writes the fix was killed; the .fixgraph-* files hold both versions")
