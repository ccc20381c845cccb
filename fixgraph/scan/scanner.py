"""Scans the user's files: each by itself, on all cores, and only if the cache does not have it."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from codemods.engine import one_for_each_fault, scan
from codemods.findings import Finding
from codemods.source.file_set import Sources
from codemods.source.project import Project
from fixgraph.project.files import project_of, read_all, shown
from fixgraph.project.options import Options
from fixgraph.report.model import Report
from fixgraph.scan.cache import Cache
from fixgraph.scan.entries import Entry, entry_for, left_alone

# With these, all processes together stay under 1 GB.
MOST_WORKERS = 4
PARSED_BYTES = 11 << 20  # bytes of code that they keep parsed. The trees take some forty times as much
LEAST_BYTES_A_WORKER = 4 << 20  # of code. With less, the workers spend most of what they gain on parsing the same files
CHUNK_FILES = 64  # files that go to one worker together, since they need the same others

Work = Callable[[Path], Entry]
_work: Work  # in a worker. It comes with the fork, as it holds the text of all files


def scanned(options: Options, include_possible: bool = False, with_edits: bool = False) -> tuple[Report, list[Finding]]:
    """The report has the files that parse, and an error for each of the others."""
    sources, unread = read_all(options)
    cache = Cache(options, include_possible, sources) if options.cache else None
    entries = cache.fresh_entries() if cache else dict[Path, Entry]()
    if stale := [path for path in sources if path not in entries]:
        entries |= _on_all_cores(partial(entry_for, sources, include_possible), sources, stale)
        if cache:
            cache.save(entries)
    project = project_of(sources, (path for path, entry in entries.items() if not entry.parses), options)
    report = Report(project)
    errors = {path: [left_alone(error)] for path, error in unread.items()}
    errors |= {path: entry.errors for path, entry in entries.items() if entry.errors}
    report.unread = {path: [shown(path) + error for error in errors[path]] for path in sorted(errors)}
    report.errors = [error for its in report.unread.values() for error in its]
    report.notes = [shown(path) + note for path in sources for note in entries[path].notes]
    findings = (f for path in sources for f in _findings(project, path, entries[path], include_possible, with_edits))
    return report, one_for_each_fault(findings)


def _findings(project: Project, path: Path, entry: Entry, include_possible: bool, with_edits: bool) -> list[Finding]:
    findings = [stored.finding for stored in entry.findings if stored.rule not in project.rules_off]
    if with_edits and any(finding.fixes for finding in findings):  # an entry only says that there are some
        return scan(Project(project.sources, project.rules_off), [path], include_possible)
    return findings


def _on_all_cores(work: Work, sources: Sources, paths: list[Path]) -> dict[Path, Entry]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(cores, MOST_WORKERS, sum(len(sources.code[path]) for path in paths) // LEAST_BYTES_A_WORKER)
    sources.parsed_bytes_limit = PARSED_BYTES // max(1, count)
    with _without_the_collector():
        if count < 2 or not hasattr(os, "fork"):
            return {path: work(path) for path in paths}
        sources.index.prepare()
        entries = dict(_in_workers(work, paths, count))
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


def _in_workers(work: Work, paths: list[Path], count: int) -> Iterator[tuple[Path, Entry]]:
    import multiprocessing  # slow to import
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    if not multiprocessing.current_process().daemon:  # which may have no children
        forks = multiprocessing.get_context("fork")
        with suppress(OSError, BrokenExecutor), ProcessPoolExecutor(count, forks, _start_worker, (work,)) as pool:
            yield from zip(paths, pool.map(_do_work, paths, chunksize=CHUNK_FILES), strict=True)


def _start_worker(work: Work) -> None:
    import multiprocessing

    global _work
    _work, parent = work, multiprocessing.parent_process()
    assert parent

    def end_with_the_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    threading.Thread(target=end_with_the_parent, daemon=True).start()  # the pool would outlive a killed one


def _do_work(path: Path) -> Entry:
    return _work(path)
