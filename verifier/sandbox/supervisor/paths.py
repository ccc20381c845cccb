"""Resolves a path as the kernel will for the thread that gave it."""

import errno
import os
from typing import NamedTuple

from verifier.probe.guard.shadow import MOST_LINKS, STAND_IN
from verifier.sandbox.supervisor.seccomp import SystemCall

AT_FDCWD = -100


class Resolved(NamedTuple):
    path: str
    by_stand_in: str  # the same, spelt through the first stand-in on the way, if there is one


def in_view(call: SystemCall, path: str) -> str:
    """Where the supervisor finds what that thread has at the path. Under an overlay it has a root of its own."""
    return f"/proc/{call.thread}/root{path}"


def resolve(call: SystemCall, path: str, folder: int = AT_FDCWD, follow: bool = True) -> Resolved:
    """An empty path stands for the descriptor itself."""
    if not path.startswith("/"):
        start = os.readlink(f"/proc/{call.thread}/" + ("cwd" if folder == AT_FDCWD else f"fd/{folder}"))
        if not start.startswith("/"):  # a pipe or a socket
            return Resolved(f"/proc/{call.thread}/fd/{folder}", "")
        path, follow = f"{start}/{path}", follow and bool(path)
    ahead = [part for part in reversed(path.split("/")) if part]
    here, by_stand_in, links = "", "", 0
    while ahead:
        part = ahead.pop()
        if here == "/proc" and part in ("self", "thread-self"):
            part = str(call.thread)
        if part in (".", "..", ""):
            here = here.rpartition("/")[0] if part == ".." else here
        elif target := _link_target(call, f"{here}/{part}") if ahead or follow else "":
            if (links := links + 1) > MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if target.startswith(STAND_IN + "/"):
                by_stand_in = by_stand_in or "/".join([here, part, *reversed(ahead)])
            here = "" if target.startswith("/") else here
            ahead += reversed(target.split("/"))
        else:
            here += f"/{part}"
    return Resolved(here or "/", by_stand_in)


def _link_target(call: SystemCall, path: str) -> str:
    try:
        return os.readlink(in_view(call, path))
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):
            raise
        return ""
