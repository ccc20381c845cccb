"""Reads the probe's events into a trace."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verifier import trace as t
from verifier.errors import CannotRun


def read_trace(folder: Path, real_path: Callable[[Path], Path]) -> t.Trace:
    """`real_path` turns a path in the run's view of the project into the user's own."""
    processes = [_events(file) for file in folder.glob("*.jsonl")]
    training = [events for events in processes if any(e["event"] in ("torch", "failure") for e in events)]
    if len(training) > 1:
        raise CannotRun(
            f"{len(training)} processes of this command train, and fixgraph follows only one. "
            "Give it a command that trains in a single process."
        )
    reader = _Reader(real_path)
    for event in training[0] if training else ():
        reader.add(event.pop("event"), event)
    return reader.trace


def _events(file: Path) -> list[dict[str, Any]]:
    *whole_lines, _cut_off = file.read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in whole_lines]


class _Reader:
    def __init__(self, real_path: Callable[[Path], Path]) -> None:
        self.real_path = real_path
        self.trace = t.Trace()

    def stack(self, frames: list[list[Any]]) -> t.Stack:
        return tuple(t.Frame(self.real_path(Path(path)), *position) for path, *position in frames)

    def write(self, fields: dict[str, Any]) -> t.Write:
        return t.Write(self.stack(fields.pop("stack")), **fields)

    def carrier(self, fields: dict[str, Any]) -> t.Carrier:
        made, used = self.stack(fields["made"]), tuple(map(self.stack, fields["used"]))
        return t.Carrier(made, used, tuple(map(tuple, fields["holders"])), fields["leaves"], fields["freed_by"])

    def add(self, event: str, fields: dict[str, Any]) -> None:
        trace = self.trace
        fields |= {key: self.stack(fields[key]) for key in ("stack", "saved") if key in fields}
        match event:
            case "torch":
                trace.torch_version, trace.gpu_present = fields["version"], fields["gpu_present"]
            case "leaf":
                trace.leaves[fields["key"]] = t.Leaf(**fields)
            case "backward":
                forwards = tuple(t.Forward(**call) for call in fields.pop("forwards", ()))
                trace.backwards.append(t.Backward(**fields, forwards=forwards))
            case "optimizer":
                trace.optimizers.append(fields["stack"])
            case "steps":
                trace.steps = fields["count"]
            case "failure":
                kind, write = t.ErrorKind(fields.pop("kind")), fields.pop("write")
                trace.failure = t.Failure(**fields, kind=kind, write=write and self.write(write))
            case "overwrite":
                writes = tuple(map(self.write, fields.pop("writes")))
                trace.overwrites.append(t.Overwrite(**fields, writes=writes))
            case "reuse":
                carriers = tuple(map(self.carrier, fields.pop("carriers")))
                stale, fresh = self.stack(fields.pop("stale")), self.stack(fields.pop("fresh"))
                trace.reuse = t.Reuse(**fields, carriers=carriers, stale=stale, fresh=fresh)
            case "ran":
                trace.ran.add((self.real_path(Path(fields["path"])), fields["line"]))
            case "cut":
                trace.cut.update(fields["leaves"])
            case "rebinding":
                trace.rebindings.append(t.Rebinding(**fields))
            case "compiled":
                trace.compiled = True
            case "stopped":
                trace.stopped = True
