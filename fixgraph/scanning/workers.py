"""Shares the files out among forks of this process, which already has their text."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from codemods.sources import Sources
from fixgraph.scanning.entries import Entry

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# With these, all processes together stay under 1 GB.
MOST_WORKERS = 4
ROOM = 11 << 20  # bytes of code that they keep parsed. The trees take some forty times as much
LEAST_SHARE = 1 << 20  # bytes of code that are worth a fork
NEIGHBOURS = 64  # files that go to one worker together, since they need the same others

Work = Callable[[Path], Entry]


def on_all_cores(work: Work, sources: Sources, paths: list[Path]) -> dict[Path, Entry]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(cores, MOST_WORKERS, sum(len(sources.code[path]) for path in paths) // LEAST_SHARE)
    sources.room = ROOM // max(1, count)
    with _without_the_collector():
        if count < 2 or not hasattr(os, "fork"):
            return {path: work(path) for path in paths}
        sources.index.prepare()
        shares = [[p for index, p in enumerate(paths) if index // NEIGHBOURS % count == n] for n in range(count)]
        entries = _in_forks(work, shares)
        # What a worker did not get to is done here, where an error shows.
        return entries | {path: work(path) for path in paths if path not in entries}


@contextmanager
def _without_the_collector() -> Iterator[None]:
    """It would go through the trees again and again, and they have no cycles."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # makes what is left old, without a collection for each generation
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


def _in_forks(work: Work, shares: list[list[Path]]) -> dict[Path, Entry]:
    import multiprocessing  # slow to import

    if multiprocessing.current_process().daemon:  # it may have no children
        return {}
    forks, pipes, entries = multiprocessing.get_context("fork"), [], dict[Path, Entry]()
    with suppress(OSError), ExitStack() as stack:
        for share in shares[1:]:
            ours, theirs = forks.Pipe(duplex=False)
            pipes.append(stack.enter_context(ours))
            worker = forks.Process(target=_send, args=(work, share, theirs, pipes))
            with theirs:
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        entries |= {path: work(path) for path in shares[0]}
        for pipe in pipes:
            with suppress(EOFError):
                entries |= pipe.recv()
    return entries


def _send(work: Work, share: list[Path], pipe: "Connection", parents_ends: list["Connection"]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    try:
        for end in parents_ends:  # or, should the parent be killed, the sending would wait for ever
            end.close()
        pipe.send({path: work(path) for path in share})
    finally:
        os._exit(0)  # the exit handlers and the buffers are the parent's
