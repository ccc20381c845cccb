"""Stands in for the name server. It knows only this machine's name, by which the ranks of a job find each other."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

from verifier.sandbox.supervisor.seccomp import Call

A, AAAA = 1, 28
HEADER_BYTES, NO_ERROR = 12, 0x8180
LOOPBACK_RECORD = struct.pack("!HHHIH4B", 0xC000 | HEADER_BYTES, A, 1, 0, 4, 127, 0, 0, 1)


def answer(call: Call, deny: Callable[[str], None]) -> int:
    """Connects the caller's socket to a thread of the supervisor."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        threading.Thread(target=_serve, args=(ours, deny), daemon=True).start()
        call.replace_socket(theirs)
    return 0


def _serve(channel: socket.socket, deny: Callable[[str], None]) -> None:
    """Hanging up makes a look-up fail at once."""
    with channel, contextlib.suppress(OSError, IndexError, struct.error):
        while query := channel.recv(512):
            labels, end = [], HEADER_BYTES
            while length := query[end]:
                labels.append(query[end + 1 : end + 1 + length].decode("ascii", "replace"))
                end += 1 + length
            [kind] = struct.unpack_from("!H", query, end + 1)
            if kind not in (A, AAAA):
                return
            if not _is_own(name := ".".join(labels)):
                deny(name)
                return
            header = query[:2] + struct.pack("!5H", NO_ERROR, 1, kind == A, 0, 0)
            channel.send(header + query[HEADER_BYTES : end + 5] + LOOPBACK_RECORD * (kind == A))


def _is_own(name: str) -> bool:
    """The resolver may have added a domain."""
    return f"{name}.".lower().startswith(f"{socket.gethostname()}.".lower())
