"""Has the kernel refuse writes outside a few folders. It needs no privilege and no namespace."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import struct
import sys
from collections.abc import Iterable

from .shadow import SHARED_MEMORY

# What a run may open for writing in /dev: pseudo-devices, terminals and accelerators.
DEVICES = (
    r"null|zero|full|u?random|tty|ptmx|pts|nvidia[\w-]*|nvmap|nvgpu|nvhost[\w-]*|gdrdrv|dri|kfd|dxg|accel\d*|neuron\d+"
)
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = PATH_BENEATH = 1
PR_SET_NO_NEW_PRIVS = 38
WRITE_FILE, TRUNCATE = 1 << 1, 1 << 14
CHANGE_FOLDER = (1 << 14) - (1 << 4)  # to remove, make and move entries of each kind


def restrict(writable: Iterable[str]) -> bool:
    """Binds this thread and all that it starts. False if the system cannot."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: int | bytes | None) -> int:
        return int(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))

    version = call(CREATE_RULESET, None, 0, ASK_VERSION)
    if version < 2:  # the first forbids every move from one folder to another
        return False
    of_files = WRITE_FILE | (TRUNCATE if version > 2 else 0)
    ruleset = call(CREATE_RULESET, struct.pack("Q", of_files | CHANGE_FOLDER), 8, 0)
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if re.fullmatch(DEVICES, name)]
    for path in (*writable, *devices, SHARED_MEMORY, "/proc"):  # CUDA names its threads in /proc
        with contextlib.suppress(FileNotFoundError):
            place = os.open(path, os.O_PATH)
            rights = of_files | (CHANGE_FOLDER if os.path.isdir(path) else 0)
            call(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
            os.close(place)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    is_bound = call(RESTRICT_SELF, ruleset, 0) == 0 or ctypes.get_errno() == errno.E2BIG  # by many parents already
    os.close(ruleset)
    return is_bound
