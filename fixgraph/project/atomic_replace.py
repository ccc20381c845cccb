"""The process that replaces the files of a patch. It reads them from stdin, and prints only what went wrong."""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path


def swap(patched: Mapping[Path, bytes]) -> tuple[str, str] | None:
    """Both versions of every file are on disk before the first rename, so going back needs no room."""
    spares: list[Path] = []

    def beside(path: Path, data: bytes) -> Path:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".fixgraph-", delete=False) as file:
            spares.append(Path(file.name))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if sys.platform != "win32":
            with contextlib.suppress(PermissionError):  # only root may give a file away
                os.chown(file.name, path.stat().st_uid, path.stat().st_gid)
        shutil.copymode(path, file.name)
        return spares[-1]

    new, old, replaced, failure = {}, {}, [], None
    try:
        for path, data in patched.items():
            new[path], old[path] = beside(path, data), beside(path, path.read_bytes())
        for path in patched:
            new[path].replace(path)
            replaced.append(path)
    except OSError as error:
        for done in replaced:
            old[done].replace(done)
        failure = str(path), error.strerror or str(error)
    for spare in spares:
        spare.unlink(missing_ok=True)
    return failure


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    try:
        request = json.load(sys.stdin)
    except json.JSONDecodeError:  # fixgraph died before it had sent the whole patch
        return
    if failure := swap({Path(name): bytes.fromhex(data) for name, data in request.items()}):
        with contextlib.suppress(BrokenPipeError):
            os.write(1, json.dumps(failure).encode())


if __name__ == "__main__":
    main()
