"""Cuts a program's output down to the few lines that are quoted to the user: their own frames, and the error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from verifier.sandbox.workspace import TAIL_BYTES, TAIL_LINES

READ_BYTES, READ_LINES = 256_000, 4000  # enough for the deep tracebacks of several ranks
MOST_LINES_AFTER_A_FRAME = 100  # with more, the program has gone on after that traceback

# torchrun tags each line with its rank, and an exception group draws a margin.
PREFIX = re.compile(r"(?:\[\w+\]:)*(?: +\|)?")
HEADER = re.compile(r"Traceback \(most recent call last\):$")
FRAME = re.compile(r'( +)File "(.*)", line \d+')
PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/]+)")
STANDARD_LIBRARY = re.compile(r"<frozen |.*/lib(?:64)?/python\d\.\d+t?/")
LAUNCHER_ERROR = re.compile(r"[\w.]*ChildFailedError:")
LAUNCHER_LOG = re.compile(r"[WE]\d{4} .*torch/distributed/elastic/|\[.*\] torch\.distributed\.elastic\.")


def for_the_user(output: str, probe: Path, has_crashed: bool) -> str:
    lines = _without_launcher_report(output.split("\n"))
    dropped = {index for traceback in _tracebacks(lines) for index in _hidden(traceback, probe)}
    lines = [line for index, line in enumerate(lines) if index not in dropped]
    tail = lines[-TAIL_LINES:]
    frames = [frame for traceback in _tracebacks(lines) for frame in traceback.frames] if has_crashed else []
    own = [frame.lines[0] for frame in frames if not PACKAGE.match(frame.path)]
    if own and TAIL_LINES < len(lines) - own[-1] <= MOST_LINES_AFTER_A_FRAME:  # a long message would push it out
        tail = [*lines[own[-1] :][: TAIL_LINES - 5], "...", *lines[-4:]]
    return "\n".join(tail)[-TAIL_BYTES:]


@dataclass
class PrintedFrame:
    path: str
    indent: str
    lines: list[int]  # their indexes: the `File` line, and the source below it


@dataclass
class PrintedTraceback:
    header: list[int]  # the index of its first line, if that was read
    frames: list[PrintedFrame]


def _tracebacks(lines: list[str]) -> list[PrintedTraceback]:
    """The lines of several ranks may be mixed, so each prefix is followed by itself."""
    found: list[PrintedTraceback] = []
    unfinished: dict[str, PrintedTraceback] = {}
    for index, line in enumerate(lines):
        text = PREFIX.sub("", line, count=1)
        prefix = line.removesuffix(text)
        current = unfinished.pop(prefix, None)
        if HEADER.search(text):
            found.append(current := PrintedTraceback([index], []))
        elif frame := FRAME.match(text):
            if current is None:
                found.append(current := PrintedTraceback([], []))
            current.frames.append(PrintedFrame(frame[2], frame[1], [index]))
        elif current and current.frames and _continues(current.frames[-1], text):
            current.frames[-1].lines.append(index)
        else:
            continue
        unfinished[prefix] = current
    return found


def _continues(frame: PrintedFrame, text: str) -> bool:
    return text.startswith((f"{frame.indent}  ", f"{frame.indent}[Previous line repeated"))


def _hidden(traceback: PrintedTraceback, probe: Path) -> Iterator[int]:
    """Of another library's frames only the one that failed is kept, as it may explain the error."""
    candidates = [frame for frame in traceback.frames if not _is_internal(frame.path, probe)]
    kept = [frame for frame in candidates if not PACKAGE.match(frame.path) or frame is candidates[-1]]
    yield from (index for frame in traceback.frames if frame not in kept for index in frame.lines)
    # Under its heading the quote would look like a crash of fixgraph itself.
    yield from traceback.header if traceback.frames else ()


def _is_internal(path: str, probe: Path) -> bool:
    """Whether the file is the probe's, torch's or Python's."""
    if Path(path).is_relative_to(probe):
        return True
    if package := PACKAGE.match(path):
        return package[1] == "torch"
    return bool(STANDARD_LIBRARY.match(path))


def _without_launcher_report(lines: list[str]) -> list[str]:
    """torchrun ends with a traceback and a table of its own. They add nothing if a rank has printed its error."""
    errors = [index for index, line in enumerate(lines) if LAUNCHER_ERROR.match(line)]
    headers = [index for index, line in enumerate(lines[: errors[-1]]) if HEADER.search(line)] if errors else []
    return [line for line in lines[: headers[-1]] if not LAUNCHER_LOG.match(line)] if len(headers) > 1 else lines
