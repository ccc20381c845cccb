"""Forks the snapshot off the first run, and turns each fork of the snapshot into a later run."""

from __future__ import annotations

import gc
import importlib
import os
import socket
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..determinism.seeds import Seeds
from ..guard import warm
from ..instrument import frames
from ..schema.encoding import read_request
from ..schema.events import Compiled
from ..schema.meaning import MeaningKind
from ..schema.places import Span
from ..schema.run_plan import PLAN_FILE, ProbeSettings
from . import CannotResume, process_state
from .continuation import Resumed, cut_off
from .hot_swap import Versions
from .set_up import SetUp
from .statements import parsed

ABOUT_CUTS = {MeaningKind.RECONNECTED, MeaningKind.DETACHED, MeaningKind.ORDINARY}


class Snapshot:
    """`assemble` attaches the watchers of a later run's plan."""

    def __init__(self, run: warm.ForkedRun, seeds: Seeds, assemble: Callable[[ProbeSettings], None]) -> None:
        self.run, self.seeds, self.log, self.assemble = run, seeds, seeds.log, assemble
        self.frozen = gc.get_freeze_count()
        # Or asking whether there is a GPU would start CUDA's driver, which does not survive a fork.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

    def save(self, set_up: SetUp) -> None:
        """Returns at once in the first run, and then again in each later run."""
        # Frozen objects are hidden from the swap of functions, and the rest would be missed by the later watchers.
        if gc.get_freeze_count() > self.frozen or not torch.is_grad_enabled() or self.log.has_written(Compiled):
            return set_up.end()
        try:
            state = process_state.ProcessState(self.run.descriptors, self.log.folder)
            sources = {path: Path(path).read_bytes() for path, line in set_up.functions_that_ran if not line}
        except (CannotResume, OSError):  # a later statement may close what is open
            return None
        process, logged = (self.seeds.process, self.seeds.forks), dict(self.log.latest)
        is_a_later_run = self._fork()
        self.seeds.process, self.seeds.forks = process
        set_up.since = time.monotonic()
        if is_a_later_run:
            try:
                state.restore()
                resumed = self._adopt_the_plan(set_up, sources, logged)
            except BaseException as error:
                self._refuse(str(error) if type(error) is CannotResume else repr(error))
            warm.announce_start(self.request)
            if resumed:
                resumed.throw(set_up.tracer.start)
        return None

    def _refuse(self, reason: str) -> NoReturn:
        try:
            Path(self.request["output"]).write_text(reason)
        finally:
            os._exit(1)

    def _fork(self) -> bool:
        """Twice, so that the snapshot is no child of the program's."""
        process_state.stop_thread_pools()
        ours, theirs = socket.socketpair()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about threads, which are looked at below
            child = os.fork()
        if child == 0:
            try:
                theirs.close()
                return self._serve(ours)
            except BaseException:
                os._exit(1)
        ours.close()
        os.waitpid(child, 0)
        with theirs:
            if (process := theirs.recv(32)) and not process_state.has_other_threads():
                self.run.hand_over(int(process), theirs)
        return False

    def _serve(self, channel: socket.socket) -> bool:
        if torch.cuda._is_in_bad_fork() or os.fork():
            os._exit(0)
        channel.sendall(b"%d" % os.getpid())
        os.dup2(channel.fileno(), 0)
        channel.close()
        self.request = warm.fork_for_each_request()
        self.run.move_to(self.request)
        return True

    def _adopt_the_plan(self, set_up: SetUp, sources: dict[str, bytes], logged: Any) -> Resumed | None:
        objects = gc.get_objects()  # before the plan, whose places are in the patched lines already
        settings: ProbeSettings = read_request(os.path.join(self.log.folder, PLAN_FILE))
        kinds = {meaning.kind for meaning in settings.plan.meanings}
        if set_up.has_cuts and (settings.plan.follows_cuts or kinds & ABOUT_CUTS):
            raise CannotResume("a cut may lie in the set-up")
        if set_up.has_weights and MeaningKind.TRAINED in kinds:
            raise CannotResume("the set-up may have made the weights that nothing trains")
        resumed = None
        for path, old in sources.items():
            resumed = _load_the_patch(set_up, path, old, settings.watched, objects) or resumed
        importlib.invalidate_caches()
        frames.forget_texts()
        history, self.log.latest = self.log.history or [], logged
        set_up.end()
        for event in history:
            self.log.write(event)
        self.seeds.fixed = settings.seeds
        set_up.tracer.watch(settings.watched, settings.traces_to_the_end)
        self.assemble(settings)
        set_up.tracer.start()
        set_up.tracer.resume()
        return resumed


def _load_the_patch(set_up: SetUp, path: str, old: bytes, spans: list[Span], objects: list[Any]) -> Resumed | None:
    """Raises if the set-up may have run a line that is patched or watched."""
    new, is_the_script = Path(path).read_bytes(), path == set_up.script
    watched = [span for span in spans if str(span[0]) == path]
    if new == old and not watched:
        return None
    trees, ran = [parsed(source, path, is_the_script) for source in (old, new)], set_up.functions_that_ran
    rests = [cut_off(tree, set_up.cursors) for tree in trees][1] if is_the_script else []
    versions = Versions(trees[0], trees[1], lambda line: set_up.has_hidden_calls or (path, line) in ran)
    unrun = [*versions.unrun, *(statement for rest in rests for statement in rest)]
    unseen = {versions.lines.get(first) for file, first, _ in set_up.watched if file == path}
    for _, first, _ in watched:
        if first not in unseen and not any(node.lineno <= first <= (node.end_lineno or 0) for node in unrun):
            raise CannotResume("a watched line may have run")
    if new == old:
        return None
    versions.swap(path, new, objects)
    return Resumed(trees[1], rests, set_up.cursors) if is_the_script else None
