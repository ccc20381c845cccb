"""Where a run was when something happened."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Frame:
    path: Path
    line: int
    end_line: int | None = None
    column: int | None = None  # in UTF-8 bytes, as Python counts
    end_column: int | None = None


Stack = tuple[Frame, ...]  # innermost first, without torch's own frames


def where(stack: Stack) -> str:
    return f"{stack[0].path.name}:{stack[0].line}" if stack else "an unknown line"
