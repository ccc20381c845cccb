"""Installs the filter inside the keeper, and passes each system call to the part that decides on it."""

import contextlib
import ctypes
import errno
import os
import re
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from verifier.probe.guard import landlock
from verifier.probe.guard.shadow import mode_of
from verifier.probe.guard.stacks import dump_file
from verifier.sandbox.supervisor import connections, descendants, seccomp, writes
from verifier.sandbox.supervisor.paths import in_view, resolve
from verifier.sandbox.supervisor.seccomp import SystemCall
from verifier.sandbox.supervisor.writes import Rules

T = TypeVar("T")
P = ParamSpec("P")
Denied = dict[str, dict[str, list[tuple[int, int]]]]  # by kind and target: the processes, and where their stacks start
MOST_DENIALS = 100  # of each kind, that are recorded
# Python, CUDA and MPI try these by themselves, and do without.
UNREMARKABLE = re.compile(r"/__pycache__|^/dev/(char|infiniband)\b")
PR_CAPBSET_DROP = 24
# NET_ADMIN, SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN, SYS_BOOT, SYS_TIME and MKNOD
OVER_THE_MACHINE = (12, 16, 17, 19, 21, 22, 25, 27)


class Policy:
    """Decides on the system calls of one run."""

    def __init__(self, rules: Rules) -> None:
        self.traces = rules.traces
        self.denials: Denied = {"file": {}, "server": {}, "process": {}}
        self.writes = writes.Writes(rules, partial(self._deny, "file"))
        self.connections = connections.Connections(rules.scratch, partial(self._deny, "server"))

    def decide(self, call: SystemCall) -> int | None:
        if call.name in writes.CALLS:
            return self.writes.decide(call)
        if call.name in descendants.SIGNALLING:
            return descendants.decide_on_signal(call, partial(self._deny, "process"))
        return self._bind(call) if call.name == "bind" else self.connections.decide(call)

    def _bind(self, call: SystemCall) -> int | None:
        for name in map(connections.unix_name, connections.destinations(call)):
            if name[:1] not in ("", "\0"):
                if error := self.writes.error(call, writes.FileChange.CREATE, name):
                    return -(errno.EADDRINUSE if error == errno.EEXIST else error)
                path = resolve(call, name, follow=False).path
                if not mode_of(in_view(call, path)):
                    self.connections.bound.add(path)
        return None

    def _deny(self, kind: str, call: SystemCall, target: str) -> None:
        """Each Python process from the caller upwards is asked for its stack, and where that will stand is noted."""
        denied = self.denials[kind]
        if target in denied or len(denied) >= MOST_DENIALS or UNREMARKABLE.search(target):
            return
        denied[target] = dumps = []
        with contextlib.suppress(OSError):  # one of them has ended
            for depth, process in enumerate(descendants.lineage(call.thread)):
                if os.path.exists(file := dump_file(self.traces, process)):
                    dumps.append((process, os.path.getsize(file)))
                    seccomp.syscall("tgkill", process, process if depth else call.thread, signal.SIGURG)

    def close(self) -> None:
        self.writes.close()
        self.connections.close()


class Supervisor:
    def __init__(self) -> None:
        # A filter binds one thread and what it starts, so the keeper's other threads stay free.
        self.confined = ThreadPoolExecutor(max_workers=1)
        self.policy = Policy(Rules())

    def in_confinement(self, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.confined.submit(action, *args, **kwargs).result()

    def confine(self, network: bool, writable: list[str] | None) -> dict[str, bool]:
        """Says what this system could do. `writable` is None under an overlay, as Landlock would forbid the mounts."""
        has_landlock = writable is not None and self.in_confinement(_restrict, writable)
        watched = [*writes.CALLS, *descendants.SIGNALLING, "bind", *(() if network else connections.CALLS)]
        return {"landlock": has_landlock, "supervised": self._supervise(watched)}

    def _supervise(self, watched: list[str]) -> bool:
        """A filter cannot be taken off. So a thread of its own first shows that the calls can be read and let pass."""
        with ThreadPoolExecutor(max_workers=1) as trial:
            try:
                listener = trial.submit(seccomp.install, ["open", "openat"]).result()
            except OSError:
                return False
            child = trial.submit(_fork_a_writer).result()
        try:
            call = SystemCall.receive(listener)
            call.answer(self.policy.decide(call))
        except OSError:
            os.kill(child, signal.SIGKILL)
        os.close(listener)
        if os.waitpid(child, 0)[1]:
            return False
        listener = self.in_confinement(seccomp.install, watched)
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        return True

    def _serve(self, listener: int) -> None:
        while True:
            with contextlib.suppress(OSError):  # the caller was killed or interrupted
                call = SystemCall.receive(listener)
                call.answer(self._decide(call))

    def _decide(self, call: SystemCall) -> int | None:
        """Denies a call that cannot be judged."""
        try:
            return self.policy.decide(call)
        except OSError as error:
            return -(error.errno or errno.EPERM)
        except Exception:
            return -errno.EPERM

    def begin(self, rules: Rules) -> None:
        self.policy = Policy(rules)

    def end(self) -> Denied:
        """Once the run's processes are gone."""
        ended, self.policy = self.policy, Policy(Rules())
        ended.close()
        return ended.denials


def _fork_a_writer() -> int:
    child = os.fork()
    if child == 0:
        try:
            os.open(os.devnull, os.O_WRONLY)
            os._exit(0)
        finally:
            os._exit(1)
    return child


def _restrict(writable: list[str]) -> bool:
    """A namespace takes root's powers over the machine away. Without one, they are dropped here."""
    for capability in OVER_THE_MACHINE:
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    return landlock.restrict(writable)
