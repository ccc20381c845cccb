"""Runs a command as on a kernel that lacks some system calls: python old_kernel.py NAME... -- COMMAND"""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {"landlock": 444, "seccomp": {"x86_64": 317, "aarch64": 277}[os.uname().machine]}
split = sys.argv.index("--")
program = [(0x20, 0, 0, 0)]
for name in sys.argv[1:split]:
    program += [(0x15, 0, 1, NUMBERS[name]), (0x06, 0, 0, 0x50000 | errno.ENOSYS)]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])
