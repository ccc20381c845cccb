"""Inside the keeper: starts one run at a time, and kills whatever it led to."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from verifier.probe.guard import mounts
from verifier.sandbox.supervisor.policy import Denied, Supervisor
from verifier.sandbox.supervisor.writes import Rules

KILL_SECONDS = 30  # a process that waits on a dead file server outlives even SIGKILL


@dataclass(frozen=True)
class Launch:
    command: list[str]
    cwd: str
    environment: dict[str, str]
    output: str
    mounts: dict[str, Any] | None
    warm: bool  # whether the run may be forked
    projects: list[str]  # the project's real path, and that of its copy
    grace: float  # seconds for a launcher to end its processes on other machines
    rules: Rules  # for the supervisor


def _spawn(
    launch: Launch, stdin: int = subprocess.DEVNULL, prepare: Callable[[], None] | None = None
) -> subprocess.Popen[bytes]:
    with open(launch.output, "ab") as output:
        return subprocess.Popen(
            launch.command,
            cwd=launch.cwd,
            env=launch.environment,
            stdin=stdin,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=prepare,
        )


def _enter(layout: dict[str, Any]) -> None:
    try:
        mounts.enter(layout)
    except OSError as error:
        os.write(2, f"cannot mount the overlay: {error}\n".encode())
        os._exit(126)


def try_mounts(layout: dict[str, Any]) -> list[str] | None:
    """The folders that take no overlay, or None if there is no namespace to be had."""
    answer, child_end = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(child_end, json.dumps(mounts.enter(layout, trial=True)).encode())
        finally:
            os._exit(0)
    os.close(child_end)
    with open(answer, "rb") as file:
        refused: list[str] | None = json.loads(file.read() or "null")
    os.waitpid(child, 0)
    return refused


class ForkServer:
    """The keeper's end of probe/guard/warm.py. For each run it hears "started", and then the exit status."""

    def __init__(self, launch: Launch) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            environment = launch.environment | {"FIXGRAPH_SERVE": json.dumps(launch.projects)}
            self.process = _spawn(replace(launch, environment=environment), theirs.fileno())
        self.heard = b""

    def fork(self, launch: Launch) -> None:
        self.heard = b""
        request = {"cwd": launch.cwd, "output": launch.output, "mounts": launch.mounts}
        with contextlib.suppress(ConnectionError):  # `status` will find it gone
            self.channel.sendall(json.dumps(request).encode() + b"\n")

    @property
    def started(self) -> bool:
        return self.heard.startswith(b"started\n")

    def status(self) -> int | None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self.heard += self.channel.recv(4096, socket.MSG_DONTWAIT)
        status = self.heard.removeprefix(b"started\n")
        return int(status) if status else self.process.poll()


class Runs:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.launch: Launch | None = None
        self.fresh: subprocess.Popen[bytes] | None = None
        self.server: ForkServer | None = None
        self.may_fork = True

    def start(self, launch: Launch) -> None:
        self.launch = launch
        self.supervisor.begin(launch.rules)
        if launch.warm and self.may_fork:
            self.server = self.server or self.supervisor.in_confinement(ForkServer, launch)
            self.server.fork(launch)
        else:
            prepare = functools.partial(_enter, launch.mounts) if launch.mounts else None
            self.fresh = self.supervisor.in_confinement(_spawn, launch, prepare=prepare)

    def status(self) -> int | None:
        if self.fresh or not (self.server and self.launch):
            return self.fresh.poll() if self.fresh else None
        status = self.server.status()
        if status is not None and not self.server.started:
            launch, self.may_fork = self.launch, False
            self.close()
            os.truncate(launch.output, 0)
            self.start(launch)
            return None
        return status

    def stop(self) -> Denied:
        if self.fresh and self.launch:
            if self.launch.grace:
                self.fresh.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.fresh.wait(self.launch.grace)
            if sys.platform != "linux":  # orphans do not come to the keeper there
                kill_strays(self.launch.environment["FIXGRAPH_TRACE"])
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.fresh.pid, signal.SIGKILL)
        elif self.server and self.launch:
            self.server.status()
            if not self.server.started or self.server.process.poll() is not None:
                self.server = None  # it would still fork the run that it was asked for
        spared = self.server and self.server.process.pid
        _kill(lambda: [process for process in psutil.Process().children(recursive=True) if process.pid != spared])
        while self.launch and self.server and not self.fresh and self.server.status() is None:
            time.sleep(0.002)
        self.launch = self.fresh = None
        return self.supervisor.end()

    def close(self) -> None:
        self.server = None
        self.stop()


def kill_strays(scratch: str) -> None:
    """Finds a run's processes by the trace folder in their environment, where the keeper cannot call them its own."""

    def belongs(process: psutil.Process) -> bool:
        return Path((process.info["environ"] or {}).get("FIXGRAPH_TRACE", "")).is_relative_to(scratch)

    _kill(lambda: [*filter(belongs, psutil.process_iter(["environ"]))])


def _kill(find: Callable[[], list[psutil.Process]]) -> None:
    """Kills until none is left, since a process may fork while the others die."""
    deadline = time.monotonic() + KILL_SECONDS
    while (targets := find()) and time.monotonic() < deadline:
        for process in targets:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)
        for process in targets:
            with contextlib.suppress(psutil.Error):
                process.wait(0)  # reaps it, if it has come to the keeper
