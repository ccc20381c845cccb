"""Reads the probe's events into a run."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from verifier import trace as t
from verifier.plan import Notebooks
from verifier.record import tensors
from verifier.record.faults import LineCoverage
from verifier.record.places import InCell, Place, Stack, where

STACKS = ("stack", "saved", "stale_from", "kept_from", "layer", "made", "start", "with_graphs", "passing_on")


def read_run(folder: Path, real_path: Callable[[Path], Path], run: t.Run) -> t.Run:
    """`real_path` launches a path in the run's view of the project into the user's own."""
    readers = []
    for file in folder.glob("*.jsonl"):
        readers.append(_Reader(run, real_path))
        with file.open(encoding="utf-8") as lines:
            for event in (json.loads(line) for line in lines if line.endswith("\n")):  # the last may be cut off
                readers[-1].add(event.pop("event"), event)
    launches: Counter[int] = Counter()
    for reader in sorted((r for r in readers if math.isfinite(r.training_since)), key=lambda r: r.training_since):
        reader.trace.launch = launches[reader.trace.rank]
        launches[reader.trace.rank] += 1
        run.traces.append(reader.trace)
    run.traces.sort(key=lambda trace: (trace.launch, trace.rank))
    if not run.lead.failure:
        run.crash = min((reader.crash for reader in readers if reader.crash), default=(0, ""))[1]
    return run


def _route(steps: list[dict[str, Any]]) -> tensors.Route:
    hashable = ({key: tuple(part) if type(part) is list else part for key, part in step.items()} for step in steps)
    return tuple(tensors.RouteStep(**cast(Any, step)) for step in hashable)


class _Reader:
    def __init__(self, run: t.Run, real_path: Callable[[Path], Path]) -> None:
        self.run, self.real_path = run, real_path
        self.trace = t.Trace()
        self.training_since = math.inf  # launchers and data workers never start
        self.crash: tuple[float, str] | None = None  # when, and how
        self.frames: dict[tuple[Any, ...], Place] = {}

    def stack(self, frames: list[list[Any]]) -> Stack:
        for path, line, *rest in (frame for frame in frames if tuple(frame) not in self.frames):
            self.frames[path, line, *rest] = self.run.frame(self.real_path(Path(path)), line, *rest)
        return tuple(self.frames[tuple(frame)] for frame in frames)

    def with_stacks(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {key: self.stack(fields[key]) for key in STACKS if key in fields}

    def old_tensor(self, fields: dict[str, Any]) -> tensors.OldTensor:
        uses: dict[str, Any] = {key: tuple(map(self.stack, fields.get(key, ()))) for key in ("used", "first_used")}
        holders = (tensors.Holder(self.stack(one["frame"])[0], _route(one["steps"])) for one in fields["holders"])
        uses["holders"] = tuple(holders)
        return tensors.OldTensor(**self.with_accesses(fields) | uses)

    def with_accesses(self, fields: dict[str, Any]) -> dict[str, Any]:
        accesses = (tensors.Access(a["role"], self.stack(a["stack"]), _route(a["inside"])) for a in fields["accesses"])
        return self.with_stacks(fields) | {"accesses": tuple(accesses)}

    def add(self, event: str, fields: dict[str, Any]) -> None:
        trace, fields = self.trace, self.with_stacks(fields)
        match event:
            case "process":
                trace.rank, self.training_since = fields["rank"], fields["since"]
                trace.torch_version, trace.gpu_present = fields["torch"], fields["gpu_present"]
            case "leaf":
                trace.leaves[fields["key"]] = t.Leaf(**fields)
            case "backward":
                forwards = tuple(t.Forward(**call) for call in fields.pop("forwards", ()))
                shared = {int(index): keys for index, keys in fields.pop("shared", {}).items()}
                trace.backwards.append(t.Backward(**fields, forwards=forwards, shared=shared))
            case "updates":
                updates = trace.updates.setdefault(fields["after"], {})
                for key, (gradient, value) in fields["updates"].items():
                    updates[key] = t.Update(updates.get(key, t.Update(None, None)).gradient or gradient, value)
            case "output":
                trace.outputs.append(t.Output(**fields))
            case "variant":
                self.run.variants.add((fields["meaning"], fields["name"]))
            case "implied":
                self.run.implied.add(fields["name"])
            case "dtypes":
                trace.signatures.append(t.OperationDtypes(**fields))
            case "seed":
                trace.seeds[fields["stack"]] = fields["value"]
            case "optimizer":
                trace.optimizers.append(fields["stack"])
            case "owns":
                trace.owned[fields["optimizer"]] = fields["keys"]
            case "optimizer step":
                trace.optimizer_steps.append(t.OptimizerStep(**fields))
            case "steps":
                trace.steps = fields["count"]
            case "failure":
                kind, write = t.FaultKind(fields.pop("kind")), fields.pop("write")
                trace.failure = t.Fault(**fields, kind=kind, write=write and t.Write(**self.with_stacks(write)))
            case "overwrite":
                writes = tuple(t.Write(**self.with_stacks(write)) for write in fields.pop("writes"))
                trace.overwrites.append(t.Overwrite(**fields, writes=writes))
            case "reuse":
                fields |= {key: tuple(map(self.old_tensor, fields[key])) for key in ("old_tensors", "operands")}
                fields["values"] = tuple(tensors.OldValue(**self.with_accesses(value)) for value in fields["values"])
                trace.reuse = tensors.Reuse(batches=tensors.Batches(**fields.pop("batches")), **fields)
            case "kept":
                trace.kept = tuple(map(self.old_tensor, fields["old_tensors"]))
            case "statements":
                counts = {self.stack([place])[0]: count for place, count in fields["counts"]}
                trace.coverage = LineCoverage(counts, frozenset(fields["with_graphs"]), frozenset(fields["passing_on"]))
            case "side effect":
                trace.side_effects.setdefault(fields["stack"], self.stack(fields["read_at"]))
            case "leaf write":
                trace.leaf_writes.append(t.LeafWrite(**fields))
            case "imported":
                self.run.imported.update(self.real_path(Path(path)) for path in fields["paths"])
            case "cut":
                trace.cut.update(fields["leaves"])
            case "rebinding":
                trace.rebindings.append(t.Rebinding(**fields))
            case "call":
                values = {name: t.CallValue(**left) for name, left in fields["values"].items()}
                trace.calls.append(t.HarnessCall(fields["after"], values))
            case "crash":
                self.crash = fields["time"], fields["text"]
            case "probe error":
                self.run.probe_error = f"at {where(fields['stack'])}, and not your program: {fields['text']}"
            case "shuffled":
                trace.shuffled = True
            case "stopped":
                trace.stopped = True
            case "ran":
                self.run.ran.setdefault((self.real_path(Path(fields["path"])), fields["line"]), trace.steps + 1)
            case "checkpointed":
                self.run.checkpointed = True
            case "compiled":
                self.run.compiled = True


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
