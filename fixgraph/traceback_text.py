"""Reads the frames out of a pasted error, as Python, IPython, Colab, pytest and Rich print one."""

import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

from fixgraph.formats.inert import printable

# What launchers, logs, boxes and chat put around each line.
DECORATION = re.compile(r"^[\s│|>]*(?:\[(?:rank|default)?\d+\]:|E {3})?[\s│]*|[\s│]*$")
HEADERS = [
    re.compile(pattern)
    for pattern in (
        r'File "(?P<file>[^"]+)", line (?P<line>\d+)',
        r"^(?P<file>(?:Cell|Input) In ?\[[\d ]*\])(?:, line (?P<line>\d+))?",
        r"^(?:File )?(?P<file>\S.*?\.py):(?P<line>\d+)(?!\d|: \w*Warning)",
        r"^(?P<file><ipython-input-[^>]*>|\S.*?\.py) in [\w<]",
    )
]
ARROW = re.compile(r"(?:-*>|❱) *(?P<line>\d+)[\s│]*(?P<code>.*)")
CELL = re.compile(r"In ?\[|ipython-input-|ipykernel_\d+")
LONGEST_LINE = 1000  # no frame needs more, and the patterns would be slow on a printed tensor


@dataclass
class PastedFrame:
    file: str
    line: int
    code: str = ""

    @property
    def is_cell(self) -> bool:
        return bool(CELL.search(self.file))

    @property
    def parts(self) -> tuple[str, ...]:
        return PureWindowsPath(self.file).parts  # it takes both kinds of slash


def frames_in(text: str) -> list[PastedFrame]:
    """Outermost first."""
    frames: list[PastedFrame] = []
    for line in (DECORATION.sub("", printable(raw)[:LONGEST_LINE]) for raw in text.splitlines()):
        if frames and (arrow := ARROW.fullmatch(line)):
            frames[-1].line, frames[-1].code = int(arrow["line"]), arrow["code"]
        elif header := next(filter(None, (pattern.search(line) for pattern in HEADERS)), None):
            frames.append(PastedFrame(header["file"], int(header.groupdict().get("line") or 0)))
        elif frames and not frames[-1].code:
            frames[-1].code = line
    return frames
