"""How the dataclasses get across the process boundary.

Requests go in as pickles, so that the probe needs no decoder. Answers come out as JSON, because the user's program
could write them, and the verifier decodes them by type with msgspec.
"""

from __future__ import annotations

import json
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .places import Place

PLACE, PATH = "$place", "$path"
PICKLE_PROTOCOL = 4  # the user's Python may be older than the verifier's


def write_request(file: Path, request: object, inside: Callable[[Path], Path]) -> None:
    """Called in the verifier. `inside` gives each `Path` as the run sees it."""

    class Writer(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return str(inside(value)) if isinstance(value, Path) else None

    with file.open("wb") as stream:
        Writer(stream, PICKLE_PROTOCOL).dump(request)


class _RequestReader(pickle.Unpickler):
    def persistent_load(self, path: str) -> Path:
        return Path(os.path.realpath(path))

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module.replace("verifier.probe", "_fixgraph_probe"), name)


def read_request(file: str) -> Any:
    """Called in the probe."""
    with open(file, "rb") as stream:
        return _RequestReader(stream).load()


def _as_json(value: Any) -> Any:
    if isinstance(value, Place):
        return {PLACE: (str(value.path), *value.extent)}
    if isinstance(value, Path):
        return {PATH: str(value)}
    return list(value) if isinstance(value, frozenset) else vars(value)


def json_line(value: object) -> bytes:
    """Called in the probe. Python's own encoder keeps NaN, infinities and file names that are not UTF-8."""
    return json.dumps(value, default=_as_json).encode() + b"\n"
