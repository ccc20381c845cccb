"""Tells the lines of a notebook's script as cells, in the version of the script that a run had."""

import re
from collections.abc import Mapping
from pathlib import Path

from verifier.plan import Notebooks
from verifier.record.places import InCell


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
