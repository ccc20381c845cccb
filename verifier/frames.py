"""Where a run was when something happened."""

from dataclasses import dataclass, field
from pathlib import Path

InCell = tuple[int, int] | None  # in a notebook: the cell, and the line within it


@dataclass(frozen=True)
class Frame:
    path: Path
    line: int
    end_line: int | None = None
    column: int | None = None  # in UTF-8 bytes, as Python counts
    end_column: int | None = None
    in_cell: InCell = field(default=None, compare=False)

    @property
    def place(self) -> tuple[Path, int, int | None, int | None, int | None]:
        return self.path, self.line, self.end_line, self.column, self.end_column

    @property
    def position(self) -> str:
        return f"cell {self.in_cell[0]}:{self.in_cell[1]}" if self.in_cell else str(self.line)


Stack = tuple[Frame, ...]  # innermost first, without torch's own frames


def where(stack: Stack) -> str:
    return f"{stack[0].path.name}:{stack[0].position}" if stack else "an unknown line"


def is_installed(frame: Frame) -> bool:
    return "site-packages" in frame.path.parts
