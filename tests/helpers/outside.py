"""A small world of servers that no run has started, in namespaces of its own, so that nothing can leave it.

As a script it runs a command there, and prints the command's output and what each server heard.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# The loopback device answers for all of its subnet, but only the first address is this machine's own.
OWN, ELSEWHERE, NAME_SERVER, HOST_NAME = "198.51.100.1", "198.51.100.7", "198.51.100.53", "node7"
STREAM, DATAGRAM = socket.SOCK_STREAM, socket.SOCK_DGRAM
NEW_NETWORK, NEW_MOUNTS, NEW_HOST_NAME, NEW_USERS = 0x40000000, 0x20000, 0x4000000, 0x10000000
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


def servers(folder):
    return {
        "loopback": (socket.AF_INET, STREAM, ("127.0.0.1", 8001)),
        "loopback 6": (socket.AF_INET6, STREAM, ("::1", 8002)),
        "any address": (socket.AF_INET6, STREAM, ("::", 8003)),
        "own address": (socket.AF_INET, STREAM, (OWN, 8004)),
        "elsewhere": (socket.AF_INET, STREAM, (ELSEWHERE, 8005)),
        "child": (socket.AF_INET, STREAM, (ELSEWHERE, 8006)),
        "same port": (socket.AF_INET, STREAM, ("127.0.0.1", 8007)),
        "datagram": (socket.AF_INET, DATAGRAM, ("127.0.0.1", 8125)),
        "connected datagram": (socket.AF_INET, DATAGRAM, (ELSEWHERE, 8126)),
        "message": (socket.AF_INET, DATAGRAM, (ELSEWHERE, 8127)),
        "names": (socket.AF_INET, DATAGRAM, (NAME_SERVER, 53)),
        "unix": (socket.AF_UNIX, STREAM, f"{folder}/db"),
        "unix in /run": (socket.AF_UNIX, STREAM, "/run/docker.sock"),
        "unix datagram": (socket.AF_UNIX, DATAGRAM, "/run/log"),
        "abstract": (socket.AF_UNIX, STREAM, "\0service"),
        "cuda": (socket.AF_UNIX, STREAM, "/run/nvidia-persistenced/socket"),
        "users": (socket.AF_UNIX, STREAM, "/run/systemd/userdb/io.systemd.Home"),
    }


def among_servers(*command, cwd):
    done = subprocess.run([sys.executable, __file__, *map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def set_up(folder):
    """It leaves the machine's namespaces first, however it was started."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(NEW_NETWORK | NEW_MOUNTS | NEW_HOST_NAME | (NEW_USERS if user else 0)):
        sys.exit("cannot make namespaces")
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OWN)))
    socket.sethostname(HOST_NAME)
    with open(f"{folder}/resolv.conf", "w") as file:
        file.write(f"nameserver {NAME_SERVER}\noptions timeout:1 attempts:1\n")
    script = """
        mount --make-rprivate /
        mount -t tmpfs tmpfs /run
        mkdir -p /run/nvidia-persistenced /run/systemd/userdb "$(dirname "$(readlink -m /etc/resolv.conf)")"
        [ -e /etc/resolv.conf ] || touch /etc/resolv.conf
        mount --bind "$0/resolv.conf" /etc/resolv.conf
    """
    subprocess.run(["sh", "-ec", script, folder], check=True)


def has_heard(server):
    server.setblocking(False)
    try:
        return bool(server.accept() if server.type == STREAM else server.recv(512))
    except BlockingIOError:
        return False


def main():
    with tempfile.TemporaryDirectory() as folder:
        set_up(folder)
        listening = {}
        for name, (family, kind, address) in servers(folder).items():
            listening[name] = socket.socket(family, kind)
            listening[name].bind(address)
            if kind == STREAM:
                listening[name].listen()
        done = subprocess.run(sys.argv[1:], env=os.environ | {"SOCKETS": folder}, capture_output=True, text=True)
        heard = sorted(name for name, server in listening.items() if has_heard(server))
    print(json.dumps({"heard": heard, "stdout": done.stdout, "stderr": done.stderr}))


if __name__ == "__main__":
    main()
