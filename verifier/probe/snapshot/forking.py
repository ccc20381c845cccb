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
from .reached_functions import may_have_run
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
            paths = {set_up.script, *map(str, frames.imported_files(set_up.project))}
            sources = {path: Path(path).read_bytes() for path in paths if path.endswith((".py", ".ipynb"))}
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
        resumed = _load_the_patch(set_up, sources, settings.watched, objects)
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


def _load_the_patch(set_up: SetUp, sources: dict[str, bytes], spans: list[Span], objects: list[Any]) -> Resumed | None:
    """Raises if the set-up may have run a line that is patched or watched."""
    trees = {path: parsed(source, path, path == set_up.script) for path, source in sources.items()}
    cut_off(trees[set_up.script], set_up.cursors)
    codes = (*set_up.used_torch.values(), *(cursor.frame.f_code for cursor in set_up.cursors))
    ran = may_have_run(trees, {(frames.real_path(code.co_filename), code.co_firstlineno) for code in codes})
    resumed = None
    for path, old in sources.items():
        new, watched = Path(path).read_bytes(), [first for file, first, _ in spans if str(file) == path]
        if new == old and not watched:
            continue
        tree = parsed(new, path, path == set_up.script)
        rests = cut_off(tree, set_up.cursors) if path == set_up.script else []
        versions = Versions(trees[path], tree, {line for file, line in ran if file == path})
        unrun = [*versions.unrun, *(statement for rest in rests for statement in rest)]
        unseen = {versions.lines.get(first) for file, first, _ in set_up.watched if file == path}
        if any(not any(n.lineno <= line <= (n.end_lineno or 0) for n in unrun) for line in {*watched} - unseen):
            raise CannotResume("a watched line may have run")
        if new != old:
            versions.swap(path, new, objects)
            resumed = Resumed(tree, rests, set_up.cursors) if path == set_up.script else resumed
    return resumed
