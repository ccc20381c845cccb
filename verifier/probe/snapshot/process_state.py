"""What a fork does not take along by itself, and what it cannot take along at all."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import posix
import random
import re
import stat
import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import torch

from . import CannotResume

OMP_PAUSE_HARD = 2
# A program does as well without these: tqdm's monitor, and the allocator that Arrow brings.
IDLE_THREADS, IDLE_NATIVE_THREADS = ("TMonitor",), ("jemalloc_bg_thd\n",)
# Each run would see the writes of the runs before it. tqdm makes a semaphore.
SHARED_AND_WRITABLE = re.compile(rb"(?m)^\S+ rw.s (?!.*/dev/shm/sem\.)")


class OpenFile(NamedTuple):
    descriptor: int
    path: str
    flags: int
    offset: int


def stop_thread_pools() -> None:
    """GNU's OpenMP hangs in a fork if the parent has a pool. Each kind starts a new one when it needs one."""
    maps, threads = Path("/proc/self/maps").read_bytes(), torch.get_num_threads()
    for library in set(re.findall(rb"(?m)/.*/lib[gi]?omp(?!target)[^/\n]*$", maps)):
        with contextlib.suppress(OSError, AttributeError):  # then its threads stay, and nothing is saved
            ctypes.CDLL(os.fsdecode(library)).omp_pause_resource_all(OMP_PAUSE_HARD)
    _use_threads(threads)


def _use_threads(count: int) -> None:
    """LLVM's and Intel's OpenMP forget the number, in a fork too."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def has_other_threads() -> bool:
    """Ask after a fork, for which OpenBLAS ends its threads."""
    idle = [thread.native_id for thread in threading.enumerate() if type(thread).__name__ in IDLE_THREADS]
    for thread in set(map(int, posix.listdir("/proc/self/task"))) - {os.getpid(), *idle}:
        with contextlib.suppress(OSError):  # it has just ended
            if Path(f"/proc/self/task/{thread}/comm").read_text() not in IDLE_NATIVE_THREADS:
                return True
    return False


class ProcessState:
    def __init__(self, own_descriptors: Collection[int], traces: str) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            raise CannotResume("it has child processes")
        if SHARED_AND_WRITABLE.search(Path("/proc/self/maps").read_bytes()):
            raise CannotResume("it has shared memory")
        self.folder, self.random, self.threads = posix.getcwd(), random.getstate(), torch.get_num_threads()
        descriptors = set(map(int, posix.listdir("/proc/self/fd"))) - {*own_descriptors}
        self.files = [file for descriptor in descriptors if (file := _open_file(descriptor, traces))]

    def restore(self) -> None:
        """In the new run's view of the files. Forks would otherwise share each file's position."""
        posix.chdir(self.folder)
        random.setstate(self.random)  # Python seeds it anew in a fork
        _use_threads(self.threads)
        for file in self.files:
            opened = posix.open(file.path, file.flags)
            os.lseek(opened, file.offset, os.SEEK_SET)
            os.dup2(opened, file.descriptor, os.get_inheritable(file.descriptor))
            os.close(opened)


def _open_file(descriptor: int, traces: str) -> OpenFile | None:
    try:
        status, path = os.fstat(descriptor), posix.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:  # that of the listing itself
        return None
    if stat.S_ISCHR(status.st_mode) or path.startswith(traces):
        return None
    if not (
        status.st_nlink and path.startswith("/") and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
    ):
        raise CannotResume(f"it has {path} open")
    return OpenFile(descriptor, path, fcntl.fcntl(descriptor, fcntl.F_GETFL), os.lseek(descriptor, 0, os.SEEK_CUR))
