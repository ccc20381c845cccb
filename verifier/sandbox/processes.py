"""Inside the keeper: starts one run at a time, and kills whatever it led to."""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psutil

from verifier.probe.guard import mounts
from verifier.sandbox.supervisor.policy import Denied, Supervisor
from verifier.sandbox.supervisor.writes import Rules

KILL_SECONDS = 30  # a process that waits on a dead file server outlives even SIGKILL
NOT_RESUMED = -1000  # in place of an exit status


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
    saves: bool = False  # it may leave a snapshot after its set-up
    resumes: bool = False  # it is forked from that snapshot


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

    def __init__(self, process: int, channel: socket.socket) -> None:
        self.process, self.channel, self.heard = psutil.Process(process), channel, b""
        self.snapshot: ForkServer | None = None  # that the run has just made. It waits for an answer

    @classmethod
    def spawn(cls, launch: Launch) -> Self:
        channel, theirs = socket.socketpair()
        with theirs:
            environment = launch.environment | {"FIXGRAPH_SERVE": json.dumps(launch.projects)}
            spawned = _spawn(replace(launch, environment=environment), theirs.fileno())
        spawned.returncode = 0  # or `subprocess` would reap it, and its id could be another's
        return cls(spawned.pid, channel)

    def fork(self, launch: Launch) -> None:
        self.heard, self.snapshot = b"", None
        request = {"cwd": launch.cwd, "output": launch.output, "mounts": launch.mounts, "saves": launch.saves}
        self.tell(json.dumps(request).encode())

    def tell(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `status` will find it gone
            self.channel.sendall(line + b"\n")

    @property
    def started(self) -> bool:
        return self.heard.startswith(b"started\n")

    @property
    def is_alive(self) -> bool:
        return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE

    def status(self) -> int | None:
        with contextlib.suppress(ConnectionError):
            if select.select([self.channel], [], [], 0)[0]:
                heard, channels, *_ = socket.recv_fds(self.channel, 4096, 1)
                if channels:
                    heard, _, process = heard.partition(b"saved ")
                    self.snapshot = ForkServer(int(process), socket.socket(fileno=channels[0]))
                self.heard += heard
        status = self.heard.removeprefix(b"started\n")
        return int(status) if status else None if self.is_alive else -signal.SIGKILL


class Runs:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.launch: Launch | None = None
        self.fresh: subprocess.Popen[bytes] | None = None
        self.server: ForkServer | None = None  # has imported torch
        self.snapshot: ForkServer | None = None  # has run the set-up too
        self.may_fork = True

    @property
    def parent(self) -> ForkServer | None:
        """Of the run that is under way, unless that has started afresh."""
        if self.fresh or not self.launch:
            return None
        return self.snapshot if self.launch.resumes else self.server

    def start(self, launch: Launch) -> None:
        self.launch, self.snapshot = launch, None if launch.saves else self.snapshot
        self.supervisor.begin(launch.rules)
        if not (launch.resumes or (launch.warm and self.may_fork)):
            prepare = functools.partial(_enter, launch.mounts) if launch.mounts else None
            self.fresh = self.supervisor.in_confinement(_spawn, launch, prepare=prepare)
        elif not (launch.resumes or self.server):
            self.server = self.supervisor.in_confinement(ForkServer.spawn, launch)
        if self.parent:
            self.parent.fork(launch)

    def status(self) -> int | None:
        if self.fresh or not self.launch:
            return self.fresh.poll() if self.fresh else None
        status = self.parent.status() if self.parent else NOT_RESUMED
        if status is None or (self.parent and self.parent.started):
            return status
        if self.launch.resumes:
            return NOT_RESUMED
        launch, self.may_fork = self.launch, False
        self.close()
        os.truncate(launch.output, 0)
        self.start(launch)
        return None

    def is_saving(self) -> bool:
        return bool(self.server and self.server.snapshot)

    def go_on(self) -> None:
        """The run's new snapshot replaces any earlier one, which ends as its channel closes."""
        if self.server:
            self.snapshot, self.server.snapshot = self.server.snapshot, None
            self.server.tell(b"")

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
        # One that has not answered would still fork the run that it was asked for.
        is_busy = self.parent and self.parent.status() is None and not self.parent.started
        lost = self.parent if is_busy else None
        self.server, self.snapshot = (
            s if s and s is not lost and s.is_alive else None for s in (self.server, self.snapshot)
        )
        spared = [server.process for server in (self.server, self.snapshot) if server]
        _kill(lambda: [process for process in psutil.Process().children(recursive=True) if process not in spared])
        while self.parent and self.parent.status() is None:
            time.sleep(0.002)
        self.launch = self.fresh = None
        return self.supervisor.end()

    def close(self) -> None:
        self.server = self.snapshot = None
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
