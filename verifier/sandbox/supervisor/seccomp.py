"""A seccomp filter that holds up the system calls which could do harm, until the supervisor has answered."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from verifier.probe.guard.landlock import PR_SET_NO_NEW_PRIVS
from verifier.probe.guard.shadow import WRITING

# By machine: the filter's name for it, and its column in NUMBERS.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
# fmt: off
NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "rmdir": (84, None), "unlink": (87, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "socket": (41, 198), "connect": (42, 203), "bind": (49, 200),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "kill": (62, 129), "rt_sigqueueinfo": (129, 138), "tgkill": (234, 131), "seccomp": (317, 277),
    "msgsnd": (69, 189), "msgrcv": (70, 188), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "pidfd_send_signal": (424, 424), "io_uring_setup": (425, 425), "openat2": (437, 437),
}
# fmt: on
# These go around the supervisor, and programs fall back on older calls. So do all that came after Linux 6.5.
ABSENT = ("io_uring_setup", "openat2", "pidfd_send_signal", "msgsnd", "msgrcv", "mq_open", "mq_unlink")
FIRST_UNKNOWN = 452
FLAGS_AT = {"open": 1, "openat": 2}
AF_NETLINK = 16

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
SET_MODE_FILTER = 1
SPEC_ALLOW, NEW_LISTENER, WAIT_KILLABLE_RECV = 4, 8, 32
RECEIVE, SEND, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
CONTINUE = SET_DESCRIPTOR = SYNC_WAKE_UP = 1
PATH_MAX = 4096

Instruction = tuple[int, int, int, int]  # the operation, how far to jump if true and if false, and the operand


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def numbers() -> dict[str, int]:
    """The number of each system call that this machine has."""
    if os.uname().machine not in MACHINES:
        raise OSError(errno.ENOSYS, f"no filter for {os.uname().machine}")
    column = MACHINES[os.uname().machine][1]
    return {name: number for name, row in NUMBERS.items() if (number := row[column]) is not None}


def syscall(name: str, *arguments: int) -> int:
    return _checked(_libc().syscall(*map(ctypes.c_long, (numbers()[name], *arguments))))


def _returning(action: int) -> Instruction:
    return RETURN, 0, 0, action


def _argument(index: int, upper_half: bool = False) -> Instruction:
    return LOAD, 0, 0, 16 + 8 * index + 4 * upper_half


def _held_up(name: str) -> list[Instruction]:
    """Reading a file and sending on a connected socket never wait for the supervisor."""
    notify, allow = _returning(NOTIFY), _returning(ALLOW)
    if name in FLAGS_AT:
        return [_argument(FLAGS_AT[name]), (IF_ANY_BIT, 0, 1, WRITING), notify, allow]
    if name == "sendto":
        return [_argument(4), (IF_EQUAL, 0, 2, 0), _argument(4, upper_half=True), (IF_EQUAL, 1, 0, 0), notify, allow]
    if name == "socket":  # the supervisor knows the addresses of no other family
        families = socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, AF_NETLINK
        tests = [(IF_EQUAL, len(families) - index, 0, family) for index, family in enumerate(families)]
        return [_argument(0), *tests, _returning(FAIL | errno.EAFNOSUPPORT), allow]
    return [notify]


def _program(watched: Iterable[str]) -> bytes:
    known, absent = numbers(), _returning(FAIL | errno.ENOSYS)
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, MACHINES[os.uname().machine][0]), absent]
    program += [(LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, FIRST_UNKNOWN), absent]
    blocks = {name: _held_up(name) for name in watched if name in known} | {name: [absent] for name in ABSENT}
    for name, block in blocks.items():
        program += [(IF_EQUAL, 0, len(block), known[name]), *block]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, _returning(ALLOW)))


def install(watched: Iterable[str]) -> int:
    """Filters this thread and all that it starts. Returns the descriptor on which their calls arrive."""
    code = _program(watched)
    instructions = ctypes.create_string_buffer(code)
    program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(instructions)))
    _checked(_libc().prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    flags = NEW_LISTENER | SPEC_ALLOW  # older kernels would slow the whole program down, to guard it against Spectre
    try:
        listener = syscall("seccomp", SET_MODE_FILTER, flags | WAIT_KILLABLE_RECV, ctypes.addressof(program))
    except OSError:  # before Linux 5.19
        listener = syscall("seccomp", SET_MODE_FILTER, flags, ctypes.addressof(program))
    _libc().ioctl(listener, ctypes.c_ulong(SET_FLAGS), ctypes.c_ulong(SYNC_WAKE_UP))  # only faster, from Linux 6.6
    return listener


def _control(listener: int, request: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    _checked(_libc().ioctl(listener, ctypes.c_ulong(request), buffer))
    return buffer.raw


@cache
def _names() -> dict[int, str]:
    return {number: name for name, number in numbers().items()}


@dataclass(frozen=True)
class SystemCall:
    """A system call that waits for its answer."""

    listener: int
    cookie: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @staticmethod
    def receive(listener: int) -> "SystemCall":
        cookie, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", _control(listener, RECEIVE, bytes(80)))
        return SystemCall(listener, cookie, thread, _names()[number], tuple(arguments))

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def memory(self, address: int, size: int) -> bytes:
        file = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(file, size, address)
        finally:
            os.close(file)

    def text(self, index: int) -> str:
        address = self.arguments[index]
        return os.fsdecode(self.memory(address, PATH_MAX).partition(b"\0")[0]) if address else ""

    def replace_socket(self, ours: socket.socket) -> None:
        """Puts it in place of the call's first argument."""
        with open(f"/proc/{self.thread}/fdinfo/{self.integer(0)}", encoding="ascii") as file:
            flags = next(int(line.split()[1], 8) for line in file if line.startswith("flags:"))
        ours.setblocking(not flags & os.O_NONBLOCK)
        self.hand_over(ours.fileno(), flags, number=self.integer(0))

    def hand_over(self, descriptor: int, flags: int, number: int | None = None) -> int:
        """Returns the number that it has for the caller, which is a free one by default. Needs Linux 5.9."""
        how = 0 if number is None else SET_DESCRIPTOR
        fields = struct.pack("QIIII", self.cookie, how, descriptor, number or 0, flags & os.O_CLOEXEC)
        return _checked(_libc().ioctl(self.listener, ctypes.c_ulong(ADD_DESCRIPTOR), fields))

    def answer(self, result: int | None) -> None:
        """None lets the kernel carry the call out. A negative result is an error's number."""
        fields = (0, 0, CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        _control(self.listener, SEND, struct.pack("QqiI", self.cookie, *fields))
