"""Tells the run's processes and sockets from those of other programs. All of the run's descend from the keeper."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Sequence

import psutil

from verifier.probe.guard.shadow import link_target
from verifier.sandbox.supervisor.seccomp import SystemCall

SIGNALLING = ("kill", "rt_sigqueueinfo")


def lineage(thread: int) -> list[int]:
    """Its process and that one's ancestors, up to the keeper. Empty for a process of another program."""
    processes = []
    while thread and thread != os.getpid():
        with open(f"/proc/{thread}/status", "rb") as file:
            fields = dict(line.partition(b":")[::2] for line in file)
        processes.append(int(fields[b"Tgid"]))
        thread = int(fields[b"PPid"])
    return processes if thread else []


def decide_on_signal(call: SystemCall, deny: Callable[[SystemCall, str], None]) -> int | None:
    """Launch scripts often start with `pkill -f train.py`, which would end the user's real job."""
    target, number = call.integer(0), call.integer(1)
    if not (target and number):  # its own group, or a mere question
        return None
    if target > 0:
        if not psutil.pid_exists(target) or lineage(target):
            return None
        deny(call, f"{target} ({psutil.Process(target).name()})")
        return -errno.EPERM
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process.pid) == -target:  # a group lies within one session, and the run has its own
                return None
    return -errno.ESRCH


class OwnSockets:
    def __init__(self) -> None:
        self.descriptors: dict[str, str] = {}  # by the target of their links, as last seen

    def includes(self, inodes: Sequence[str]) -> bool:
        if not self.still_open(inodes):
            self.descriptors.clear()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(OSError):
                    links = [f"/proc/{process.pid}/fd/{name}" for name in os.listdir(f"/proc/{process.pid}/fd")]
                    self.descriptors |= {link_target(link): link for link in links}
        return all(f"socket:[{inode}]" in self.descriptors for inode in inodes)

    def still_open(self, inodes: Iterable[str]) -> bool:
        targets = (f"socket:[{inode}]" for inode in inodes)
        return all(link_target(self.descriptors.get(target, "")) == target for target in targets)
