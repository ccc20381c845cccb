"""Turns a notebook into one script, so that rules and runs need not know of cells, and an edited script back."""

import ast
import difflib
import re
from typing import NamedTuple

from codemods.source.magics import CannotWriteBack, as_python, as_typed, unparsed
from codemods.source.notebook_json import NotANotebook, NotebookJson, NotPython, StoredCell

__all__ = ["SUFFIX", "CannotWriteBack", "NotANotebook", "NotPython", "Notebook", "cell_at"]

SUFFIX = ".ipynb"
# A statement, because an edit takes comments along with the lines below them.
START = "pass  # fixgraph: cell "
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def cell_at(script: list[str], line: int) -> tuple[int, int]:
    """The cell of a script's line, counted among all cells from 1, and the line within that cell."""
    start = next((index for index in reversed(range(min(line, len(script)))) if script[index].startswith(START)), 0)
    return int(script[start].removeprefix(START)), max(1, line - start - 1)


class NotebookCell(NamedTuple):
    stored: StoredCell
    typed: list[str]  # with their line ends
    margin: str  # Jupyter takes the first line's indentation off every line
    python: list[str]  # one for each typed line
    error: SyntaxError | None = None

    @classmethod
    def of(cls, stored: StoredCell) -> "NotebookCell":
        typed = LINE.findall(stored.text)
        first = next((line for line in typed if line.strip() and not line.lstrip().startswith("#")), "")
        margin = first[: len(first) - len(first.lstrip(" \t"))]
        python = as_python([line.rstrip("\r\n").removeprefix(margin) for line in typed])
        try:
            ast.parse("\n".join([*python, ""]))
        except SyntaxError as error:
            return cls(stored, typed, margin, unparsed(python), error)
        return cls(stored, typed, margin, python)

    def edited(self, python: list[str]) -> list[str]:
        newline, lines = "\r\n" if "\r\n" in self.stored.text else "\n", list[str]()
        changes = difflib.SequenceMatcher(None, self.python, python, autojunk=False).get_opcodes()
        for tag, old_start, old_end, start, end in changes:
            new = (self.margin * bool(line) + as_typed(line) for line in python[start:end])  # lazy, as it may raise
            lines += self.typed[old_start:old_end] if tag == "equal" else new
        lines = [line if line.endswith(("\r", "\n")) else line + newline for line in lines]
        if lines and not self.stored.text.endswith(("\r", "\n")):
            lines[-1] = lines[-1].rstrip("\r\n")
        return lines


class Notebook:
    def __init__(self, stored: bytes) -> None:
        self.document = NotebookJson(stored)
        self.cells = {cell.number: NotebookCell.of(cell) for cell in self.document.cells}
        self.script = "".join(
            f"{line}\n" for number, cell in self.cells.items() for line in (f"{START}{number}", *cell.python)
        ).encode()
        self.typed = [line.rstrip("\r\n") for cell in self.cells.values() for line in ("", *cell.typed)]

    def with_script(self, script: bytes) -> bytes:
        """The file, with nothing changed but the source of the cells that differ."""
        _, *parts = re.split(rf"(?m)^{START}(\d+)\n", script.decode())
        python = {int(number): text.split("\n")[:-1] for number, text in zip(parts[::2], parts[1::2], strict=True)}
        changed = (cell for number, cell in self.cells.items() if python.get(number, cell.python) != cell.python)
        stored = self.document.with_sources({cell.stored: cell.edited(python[cell.stored.number]) for cell in changed})
        if Notebook(stored).script.split() != script.split():
            raise CannotWriteBack
        return stored

    def stored_line(self, number: int, line: int) -> int:
        """The line of the file on which a cell's line is stored."""
        return self.document.line_of(self.cells[number].stored, sum(map(len, self.cells[number].typed[: line - 1])))
