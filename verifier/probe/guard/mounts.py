"""Moves this process into a user namespace in which the project is an overlay. Linux only."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path
from typing import Any


def enter(layout: dict[str, Any]) -> None:
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    if libc.unshare(0x10020000):
        raise OSError(ctypes.get_errno(), "unshare")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    os.chdir(layout["folder"])
    if libc.mount(b"overlay", b"lower/", b"overlay", 0, b"lowerdir=lower,upperdir=upper,workdir=work,userxattr"):
        raise OSError(ctypes.get_errno(), "mount")
    os.chdir(layout["cwd"])
