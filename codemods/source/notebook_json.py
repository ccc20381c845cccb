"""Finds each code cell's source in the text of an .ipynb file, and replaces it without laying the JSON out anew."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

Span = tuple[int, int]

DECODER = json.JSONDecoder()
BETWEEN_VALUES = re.compile(r"[\s,:\ufeff]*")


class NotANotebook(ValueError):
    """The message is the cause."""


class NotPython(NotANotebook):
    pass


class StoredCell(NamedTuple):
    number: int
    text: str
    span: Span  # of its `source`: a string, or a list of them


class NotebookJson:
    def __init__(self, stored: bytes) -> None:
        try:
            self.text = stored.decode()
            content = json.loads(self.text.removeprefix("\ufeff"))
        except ValueError as error:
            raise NotANotebook(f"it is not valid JSON ({error})") from error
        _require_python(content)
        self.cells = []
        spans = self._values(self._member(self._skip(0), "cells")[0])
        for number, (cell, (start, _)) in enumerate(zip(content["cells"], spans, strict=True), 1):
            match cell:
                case {"cell_type": "code", "source": str() | list() as parts} if all(type(p) is str for p in parts):
                    self.cells.append(StoredCell(number, "".join(parts), self._member(start, "source")))
                case {"cell_type": kind} if kind != "code":
                    pass
                case _:
                    raise NotANotebook(f"cell {number} has no type, or no source")

    def _skip(self, position: int) -> int:
        found = BETWEEN_VALUES.match(self.text, position)
        return found.end() if found else position

    def _values(self, bracket: int) -> Iterator[Span]:
        """The spans of a list's items, or of an object's keys and values."""
        end = bracket + 1
        while self.text[start := self._skip(end)] not in "]}":
            end = DECODER.raw_decode(self.text, start)[1]
            yield start, end

    def _member(self, bracket: int, name: str) -> Span:
        spans = list(self._values(bracket))
        return {self._read(key): value for key, value in zip(spans[::2], spans[1::2], strict=True)}[name]

    def _read(self, span: Span) -> str:
        return str(json.loads(self.text[slice(*span)]))

    def _parts(self, cell: StoredCell) -> list[Span]:
        return list(self._values(cell.span[0])) if self.text[cell.span[0]] == "[" else [cell.span]

    def line_of(self, cell: StoredCell, character: int) -> int:
        parts = self._parts(cell)
        ends = accumulate(len(self._read(part)) for part in parts)
        start, _ = next((part for part, end in zip(parts, ends, strict=True) if character < end), cell.span)
        return self.text.count("\n", 0, start) + 1

    def with_sources(self, sources: Mapping[StoredCell, list[str]]) -> bytes:
        text = self.text
        for cell in sorted(sources, key=lambda cell: cell.span, reverse=True):
            text = text[: cell.span[0]] + self._source(cell, sources[cell]) + text[cell.span[1] :]
        return text.encode()

    def _source(self, cell: StoredCell, lines: list[str]) -> str:
        (start, end), parts, escaped = cell.span, self._parts(cell), self.text.isascii()
        if parts == [cell.span] or not (parts and lines):
            return json.dumps("".join(lines) if parts == [cell.span] else lines, ensure_ascii=escaped)
        opening, closing = self.text[start : parts[0][0]], self.text[parts[-1][1] : end]
        between = self.text[parts[0][1] : parts[1][0]] if len(parts) > 1 else f",{opening[1:]}"
        spelled = {self._read(part): self.text[slice(*part)] for part in parts}
        items = (spelled.get(line) or json.dumps(line, ensure_ascii=escaped) for line in lines)
        return opening + between.join(items) + closing


def _require_python(content: object) -> None:
    match content:
        case {"metadata": {"kernelspec": {"language": str(name)}}} if not name.lower().startswith("python"):
            raise NotPython(f"its language is {name}")
        case {"metadata": {"language_info": {"name": str(name)}}} if name and not name.lower().startswith("python"):
            raise NotPython(f"its language is {name}")
        case {"cells": list()}:
            return
        case {"worksheets": _}:
            raise NotANotebook("it has the old format 3; open it in Jupyter and save it again")
    raise NotANotebook("it has no list of cells")
