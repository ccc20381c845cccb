"""Reads the probe's logs into a run. Each event is decoded by the types that its dataclass declares."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from verifier.plan import Notebooks
from verifier.probe.schema.encoding import PATH, PLACE
from verifier.probe.schema.events import Crash, Event, TrainingStarted
from verifier.record import InCell, Place
from verifier.trace import Run, Trace


def json_lines(file: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Iterator[Any]:
    """msgspec's own parser would refuse NaN, and file names that are not UTF-8."""
    decoder = json.JSONDecoder(object_hook=object_hook)
    with file.open(encoding="utf-8") as lines:
        yield from (decoder.decode(line) for line in lines if line.endswith("\n"))  # the last may be cut off


def read_run(folder: Path, outside: Callable[[Path], Path], run: Run) -> Run:
    """Fills `run`. `outside` turns a path in the run's view of the project into the user's own."""
    kinds = {kind.__name__: kind for kind in Event.__subclasses__()}

    @functools.cache
    def place(path: str, *extent: Any) -> Place:
        return run.frame(outside(Path(path)), *extent)

    def with_paths(fields: dict[str, Any]) -> Any:
        if PLACE in fields:
            return place(*fields[PLACE])
        return outside(Path(fields[PATH])) if PATH in fields else fields

    training: list[tuple[TrainingStarted, list[Event]]] = []
    for file in folder.glob("*.jsonl"):
        log = [msgspec.convert(fields, kinds[name], str_keys=True) for name, fields in json_lines(file, with_paths)]
        if start := (trace := Trace(log=log)).last(TrainingStarted):
            training.append((start, log))
        else:
            run.others.append(trace)
    launches: Counter[int] = Counter()
    for start, log in sorted(training, key=lambda process: process[0].time):
        run.traces.append(Trace(start.rank, launches[start.rank], log))
        launches[start.rank] += 1
    run.traces.sort(key=lambda trace: (trace.launch, trace.rank))
    if not run.lead.failure and (crashes := run.of(Crash)):
        run.crash = min(crashes, key=lambda crash: crash.time).text
    return run


class Cells:
    def __init__(self, notebooks: Notebooks, files: Mapping[Path, bytes | None]) -> None:
        self.cell_at = notebooks.cell_at
        self.scripts = {path: data.decode().split("\n") for path in notebooks.scripts if (data := files[path])}

    def of(self, path: Path, line: int) -> InCell:
        return self.cell_at(self.scripts[path], line) if path in self.scripts else None

    def in_text(self, text: str) -> str:
        """In a traceback, or in the probe's account of a crash."""
        for path, script in self.scripts.items():
            before, *rest = re.split(rf'({re.escape(path.name)})(", line |:)(\d+)', text)
            text = before
            for name, joint, number, after in zip(rest[::4], rest[1::4], rest[2::4], rest[3::4], strict=True):
                cell, line = self.cell_at(script, int(number))
                text += name + (f":cell {cell}:{line}" if joint == ":" else f'", cell {cell}, line {line}') + after
        return text
