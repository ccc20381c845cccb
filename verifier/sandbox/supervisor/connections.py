"""Decides on each address that a run connects or sends to: only the run's own servers can be reached."""

import contextlib
import errno
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from functools import cached_property, partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

import psutil

from verifier.probe.guard.shadow import mode_of
from verifier.sandbox.supervisor.descendants import OwnSockets
from verifier.sandbox.supervisor.paths import in_view, resolve
from verifier.sandbox.supervisor.seccomp import SystemCall

CALLS = ("socket", "connect", "sendto", "sendmsg", "sendmmsg")
# The Unix sockets that CUDA and the look-up of users need.
SERVICES = (
    "/run/nvidia*/*",
    "/tmp/nvidia-mps/*",
    "/run/nscd/socket",
    "/run/nslcd/socket",
    "/run/systemd/userdb/*",
    "/var/lib/sss/pipes/nss",
    "/run/samba/winbindd/pipe",
)
# The C library asks these for a host's address, and then goes on to DNS, which shows the name.
RESOLVERS = ("/run/systemd/resolve/*", "/run/systemd/machine/*", "/run/avahi-daemon/socket")
REFUSED = -errno.ECONNREFUSED
DNS_PORT, LISTENING = 53, "0A"
LONGEST_ADDRESS, MESSAGE_BYTES, MOST_MESSAGES = 128, 64, 1024

Host = IPv4Address | IPv6Address


class Endpoint(NamedTuple):
    host: Host
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"


def _host(packed: bytes) -> Host:
    host = ip_address(packed)
    return getattr(host, "ipv4_mapped", None) or host


def destinations(call: SystemCall) -> Iterator[bytes]:
    if call.name in ("sendmsg", "sendmmsg"):
        count = min(call.integer(2), MOST_MESSAGES) if call.name == "sendmmsg" else 1
        headers = (call.memory(call.arguments[1] + MESSAGE_BYTES * index, 12) for index in range(count))
        places = [struct.unpack("QI", header) for header in headers]
    else:
        index = 4 if call.name == "sendto" else 1
        places = [(call.arguments[index], call.integer(index + 1))]
    return (call.memory(start, min(size, LONGEST_ADDRESS)) for start, size in places if start and size >= 2)


def unix_name(address: bytes) -> str:
    """A path, or an abstract name as /proc/net/unix spells it. Empty for another family."""
    if struct.unpack_from("H", address)[0] != socket.AF_UNIX:
        return ""
    name = address[2:]
    return os.fsdecode(b"\0" + name[1:].replace(b"\0", b"@") if name[:1] == b"\0" else name.partition(b"\0")[0])


class Connections:
    """Allows or denies the connections of one run."""

    def __init__(self, scratch: Sequence[str], deny: Callable[[SystemCall, str], None]) -> None:
        self.scratch, self.deny = tuple(f"{folder}/" for folder in scratch), deny
        self.bound: set[str] = set()  # the paths of the Unix sockets that the run has made
        self.own, self.sinks = OwnSockets(), contextlib.ExitStack()
        self.servers: dict[tuple[str, Endpoint], list[str]] = {}  # reading the kernel's table takes milliseconds

    def decide(self, call: SystemCall) -> int | None:
        for address in destinations(call):
            family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
            result = None
            if name := unix_name(address):
                result = self._abstract(call, f"@{name[1:]}") if name[0] == "\0" else self._path(call, name)
            elif family == socket.AF_INET6:
                result = self._internet(call, Endpoint(_host(address[8:24]), port), family)
            elif family == socket.AF_INET or (family == socket.AF_UNSPEC and call.name != "connect"):
                result = self._internet(call, Endpoint(_host(address[4:8]), port), family)
            if result is not None:
                return result
        return None

    def _path(self, call: SystemCall, name: str) -> int | None:
        path = resolve(call, name).path
        if path in self.bound or path.startswith(self.scratch) or any(fnmatch(path, known) for known in SERVICES):
            return None
        if not mode_of(in_view(call, path)):
            return -errno.ENOENT
        if not any(fnmatch(path, known) for known in RESOLVERS):
            self.deny(call, path)
        return REFUSED

    def _abstract(self, call: SystemCall, name: str) -> int | None:
        with open(f"/proc/{call.thread}/net/unix", "rb") as table:
            rows = (os.fsdecode(line).rstrip("\n").split(None, 7) for line in table)
            # A connection that waits to be accepted has the name too, but no inode.
            inodes = [row[6] for row in rows if row[7:] == [name] and row[6] != "0"]
        if inodes and self.own.includes(inodes):
            return None
        if inodes:
            self.deny(call, name)
        return REFUSED

    def _internet(self, call: SystemCall, address: Endpoint, family: int) -> int | None:
        kind = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
        protocol = kind.rstrip(b"\0").decode().removesuffix("v6").lower()
        is_lookup = address.port == DNS_PORT
        if protocol in ("tcp", "udp") and self._is_local(address.host):
            servers = self._servers(call, protocol, address)
            if servers and self.own.includes(servers):
                return None
            # A firewall may lead the port on to another machine, as Docker's does for DNS.
            if not servers and not is_lookup:
                return REFUSED if protocol == "tcp" else None
        if protocol == "udp" and call.name == "connect" and is_lookup:
            return _answer_lookups(call, partial(self.deny, call))
        if address.port or protocol != "udp":  # else the C library is only sorting addresses
            self.deny(call, str(address))
        if protocol == "udp" and call.name == "connect":
            return self._mute(call, address, family)
        # Senders of metrics expect no error from a datagram.
        return call.integer(2) if protocol == "udp" and call.name == "sendto" and not is_lookup else REFUSED

    def _mute(self, call: SystemCall, address: Endpoint, family: int) -> int:
        """Programs find this machine's address by connecting such a socket. They get one whose datagrams stay here."""
        mapped = "::ffff:" * (family == socket.AF_INET6 and address.host.version == 4)
        sink = self.sinks.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        with socket.socket(family, socket.SOCK_DGRAM) as theirs:
            sink.connect((f"{mapped}{address.host}", address.port))  # sends nothing, and picks the address
            theirs.connect(sink.getsockname())
            sink.connect(theirs.getsockname())
            call.replace_socket(theirs)
        return 0

    @cached_property
    def _interfaces(self) -> set[Host]:
        listed = (found for addresses in psutil.net_if_addrs().values() for found in addresses)
        families = socket.AF_INET, socket.AF_INET6
        return {ip_address(found.address.partition("%")[0]) for found in listed if found.family in families}

    def _is_local(self, host: Host) -> bool:
        return host.is_loopback or host.is_unspecified or host in self._interfaces

    def _servers(self, call: SystemCall, protocol: str, address: Endpoint) -> list[str]:
        """The inodes of the sockets that could get the connection."""
        known = self.servers.get((protocol, address))
        if not (known and self.own.still_open(known)):
            found = (_listening(call, table, address) for table in (protocol, f"{protocol}6"))
            known = self.servers[protocol, address] = [inode for inodes in found for inode in inodes]
        return known

    def close(self) -> None:
        self.sinks.close()


def _listening(call: SystemCall, table: str, address: Endpoint) -> Iterator[str]:
    host = address.host
    if host.is_unspecified:
        host = ip_address("127.0.0.1" if host.version == 4 else "::1")
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{call.thread}/net/{table}", encoding="ascii") as file:
        for _, local, _, state, *rest in map(str.split, [*file][1:]):
            words, port = local.split(":")
            if int(port, 16) == address.port and (state == LISTENING or table.startswith("udp")):
                bound = _host(b"".join(struct.pack("I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8)))
                if bound == host or (bound.is_unspecified and bound.version >= host.version):
                    yield rest[5]


A, AAAA = 1, 28
HEADER_BYTES, NO_ERROR = 12, 0x8180
LOOPBACK_RECORD = struct.pack("!HHHIH4B", 0xC000 | HEADER_BYTES, A, 1, 0, 4, 127, 0, 0, 1)


def _answer_lookups(call: SystemCall, deny: Callable[[str], None]) -> int:
    """Connects the caller's socket to a thread of the supervisor."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        threading.Thread(target=_serve_lookups, args=(ours, deny), daemon=True).start()
        call.replace_socket(theirs)
    return 0


def _serve_lookups(channel: socket.socket, deny: Callable[[str], None]) -> None:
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
