"""Moves this process into a user namespace whose file tree is made of overlays. Linux only.

The sandbox has laid out the new root and the layers; see verifier/sandbox/overlay.py.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from pathlib import Path
from typing import Any

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 0x1000, 0x2000, 0x4000, 0x40000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
CAPABILITY_VERSION = 0x20080522
FOR_MOUNTS = (1 << 32) - 1  # an overlay works with the capabilities of whoever has mounted it


def enter(layout: dict[str, Any], trial: bool = False) -> list[str]:
    """A trial goes on past the folders that take no overlay, and returns them."""
    _unshare()
    refused = _mount_all(layout, trial)
    _keep_capabilities(0, 0)
    return refused


def enter_for_now(layout: dict[str, Any]) -> int:
    """Returns the real file tree, by way of which a fork can `move` to another layout."""
    _unshare()
    outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    _call("unshare", CLONE_NEWNS)
    _mount_all(layout)
    _keep_capabilities(0, FOR_MOUNTS)
    return outside


def move(outside: int, layout: dict[str, Any]) -> None:
    _keep_capabilities(FOR_MOUNTS, FOR_MOUNTS)
    _call("setns", outside, CLONE_NEWNS)
    os.close(outside)
    _call("unshare", CLONE_NEWNS)
    _mount_all(layout)
    _keep_capabilities(0, 0)


def _keep_capabilities(effective: int, permitted: int) -> None:
    """The namespace gave an ordinary user every capability, and a fork has no exec to take them away."""
    if os.geteuid() != 0:
        header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0))
        _call("capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def _mount_all(layout: dict[str, Any], trial: bool = False) -> list[str]:
    root, refused = layout["root"], []
    _mount("none", "/", MS_REC | MS_PRIVATE)
    _mount(root, root, MS_BIND)
    for kind, path, layer in layout["mounts"]:
        if not (os.path.exists(path) and os.path.exists(root + path)):  # somebody has removed it since
            continue
        if kind in ("overlay", "memory"):
            try:
                _overlay(path, root + path, layer, in_memory=kind == "memory")
            except OSError:
                if not os.path.exists(path):
                    continue
                if not trial:
                    raise
                refused.append(path)
        else:
            _mount(path, root + path, MS_BIND if kind == "scratch" else MS_BIND | MS_REC)
            if kind == "read-only":
                _make_read_only(root + path)
    os.chdir(root)
    _mount(".", "/", MS_MOVE)
    os.chroot(".")
    os.chdir("/" if trial else layout["cwd"])
    return refused


def _call(function: str, *arguments: Any, about: str | None = None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about or function)


def _mount(source: str, target: str, flags: int, kind: bytes | None = None, options: bytes | None = None) -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options, about=target)


def _make_read_only(target: str) -> None:
    change = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    number, folder, flags, size = map(ctypes.c_long, (SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, len(change)))
    _call("syscall", number, folder, os.fsencode(target), flags, change, size, about=target)


def _overlay(lower: str, target: str, layer: str, in_memory: bool) -> None:
    if in_memory:
        _mount("tmpfs", layer, 0, b"tmpfs")
    os.chdir(layer)
    if not os.path.lexists("lower"):  # else a fork has been here, and left the run to a fresh start
        os.makedirs("upper", exist_ok=True)
        os.symlink(lower, "lower")  # so that no path of the user's needs escaping in the options
    os.mkdir(work := b"work-%d" % os.getpid())  # a volatile mount's cannot be used again
    options = b"lowerdir=lower,upperdir=upper,workdir=%s,userxattr" % work
    try:  # or each unmount waits for all that anybody has written to the disk
        _mount("overlay", target, 0, b"overlay", options + b",volatile")
    except OSError as error:
        if error.errno != errno.EINVAL:  # how a kernel refuses an option that it does not know
            raise
        _mount("overlay", target, 0, b"overlay", options)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        _unshare_as_root()
        return
    _call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)


def _unshare_as_root() -> None:
    """Root must keep its access to everybody's files, and only a process left outside may map all of their ids."""
    wait, go = os.pipe()
    helper = os.fork()
    if helper == 0:
        try:
            os.close(go)
            os.read(wait, 1)
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                same_ids = "".join(f"{first} {first} {count}\n" for first, _, count in ranges)
                Path(f"/proc/{os.getppid()}", name).write_text(same_ids)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        _call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
    finally:
        os.close(go)
        os.close(wait)
        failed = os.waitpid(helper, 0)[1]
    if failed:
        raise PermissionError("cannot map the ids of a user namespace")
