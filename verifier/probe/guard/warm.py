"""Imports torch once, and forks each run from there.

The server is the user's own command, held up while Python starts. A fork goes on from that point, so it is the
interpreter itself that runs the program, with its usual arguments, stack and ending. Wherever a fork could differ
from a fresh start, it or the server just exits, and the keeper starts the command afresh.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import json
import os
import socket
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..instrument.imports import at_full_speed
from . import mounts

CACHE = "TORCHINDUCTOR_CACHE_DIR"


class ForkedRun:
    """What a run needs to leave a snapshot of itself with the keeper."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.channel = socket.socket(fileno=os.dup(0))
        self.outside = mounts.enter_for_now(request["mounts"]) if request["mounts"] else None
        self.descriptors = [0, 1, 2, self.channel.fileno(), self.outside or 0]

    def hand_over(self, snapshot: int, requests: socket.socket) -> None:
        """Waits until the files that the run has written so far are copied."""
        socket.send_fds(self.channel, [b"saved %d\n" % snapshot], [requests.fileno()])
        self.channel.recv(1)

    def move_to(self, request: dict[str, Any]) -> None:
        """In a fork of the snapshot."""
        self.channel.close()
        os.setsid()
        if self.outside:
            mounts.move(self.outside, request["mounts"])


def serve(projects: str) -> ForkedRun | None:
    """Returns only in a fork, which is then inside its view. Standard input is a socket to the keeper.

    `projects` lists, in JSON, the paths that the project goes by.
    """
    try:
        modules = _preload(json.loads(projects))
        return _become_run(fork_for_each_request(), modules)
    except BaseException:
        os._exit(1)


def fork_for_each_request() -> dict[str, Any]:
    with open(0, "rb", closefd=False) as requests:
        for line in filter(bytes.strip, requests):  # an empty one was meant for a run that has been killed
            child = os.fork()
            if child == 0:
                return dict(json.loads(line))
            os.write(0, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _is_source(path: str, projects: list[str]) -> bool:
    real = Path(path).resolve()
    library = "site-packages" in real.parts or real.is_relative_to(Path(os.__file__).resolve().parent)
    return any(map(real.is_relative_to, projects)) and not library


def _preload(projects: list[str]) -> set[str]:
    """Returns the top-level modules that came with it. No overlay protects the server, so it runs no project code."""
    search_path, before = sys.path[:], set(sys.modules)
    for own in map(importlib.machinery.PathFinder.find_spec, ("sitecustomize", "usercustomize")):
        if own and own.origin and os.path.dirname(own.origin) != os.path.dirname(os.__file__):  # Debian has one there
            raise ImportError(f"{own.origin} has to run before torch is imported")
    sys.path[:] = kept = [folder for folder in search_path if not _is_source(folder, projects)]
    with _never_finalized():
        _import_torch()
    sys.path[:] = search_path + [folder for folder in sys.path if folder not in kept]
    modules = {name for name in set(sys.modules) - before if "." not in name and not name.startswith("__")}
    if any(_is_source(getattr(sys.modules[name], "__file__", None) or os.__file__, projects) for name in modules):
        raise ImportError("torch imports a module of the project")
    _skip_destructors()
    gc.freeze()  # or each fork's first collection would copy every page
    return modules


def _import_torch() -> None:
    """The import makes torch's cache folder, which must not appear among the user's."""
    chosen = os.environ.get(CACHE)
    os.environ[CACHE] = chosen or os.path.dirname(os.environ["FIXGRAPH_TRACE"])
    with at_full_speed():
        importlib.import_module("torch._dynamo")  # every optimizer needs it
        with contextlib.suppress(ImportError):  # then the run says so
            importlib.import_module("_fixgraph_probe.assembly")
            importlib.import_module("_fixgraph_probe.snapshot.forking")
    if not chosen:
        del os.environ[CACHE]


def _skip_destructors() -> None:
    """Those of torch's native code take longer than a short run, and a run that is stopped never comes to them either.

    The last handler runs first. So Python and all that the run loads end as usual, and C's streams are flushed.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # only glibc hands a handler the exit status
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)


@contextlib.contextmanager
def _never_finalized() -> Iterator[None]:
    """At its end Python would take these packages apart, and a fork would copy most of its pages for that."""
    packages: dict[str, Any] = {}
    atexit.register(lambda: sys.modules.update(dict.fromkeys(packages)))  # type: ignore[arg-type]  # it runs last
    yield
    files = {name: vars(module).get("__file__") for name, module in sys.modules.items() if type(module) is ModuleType}
    packages |= {name: sys.modules[name] for name, file in files.items() if "-packages" in str(file)}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(packages))
    for finalizer in getattr(weakref.finalize, "_registry", ()):  # those of torch's operators
        finalizer.atexit = False


def _become_run(request: dict[str, Any], modules: set[str]) -> ForkedRun | None:
    if sys.modules["torch"].cuda._is_in_bad_fork():
        raise ImportError("the import has started CUDA, which does not survive a fork")
    os.setsid()
    run = ForkedRun(request) if request["saves"] else None
    if request["mounts"] and not run:
        mounts.enter(request["mounts"])
    os.chdir(request["cwd"])
    sys.path_importer_cache.clear()
    first = os.getcwd() if sys.argv[0] == "-m" else os.path.dirname(os.path.realpath(sys.argv[0]))
    for name in modules:
        found = importlib.machinery.PathFinder.find_spec(name, [first, *sys.path])
        loaded = getattr(sys.modules[name], "__file__", None)
        if found and found.origin and loaded and not os.path.samefile(found.origin, loaded):
            raise ImportError(f"{found.origin} shadows a preloaded module")
    announce_start(request)
    return run


def announce_start(request: dict[str, Any]) -> None:
    output = os.open(request["output"], os.O_WRONLY | os.O_APPEND)
    os.write(0, b"started\n")
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((nothing, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    os.close(nothing)
    os.close(output)
