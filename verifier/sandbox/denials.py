"""Reads what the sandbox denied a run, finds the line that tried it, and decides whether that stopped the run."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from urllib.parse import urlsplit

from verifier.probe.guard.stacks import HUB_DUMP, dump_file
from verifier.record import Place, where
from verifier.sandbox.supervisor.policy import Denied

DUMP_START = "Stack (most recent call first):"
DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in ')
TRACEBACK = "Traceback"
FIRST_OF_A_CHAIN = re.compile(rf"(?<!exception:\n\n)(?<!occurred:\n\n){TRACEBACK}")
HUB = "https://huggingface.co"


class DenialKind(StrEnum):
    SERVER = "server"
    FILE = "file"
    PROCESS = "process"


# How programs and libraries word the error that each kind gets.
ERRORS = {
    DenialKind.SERVER: r"refused|name resolution|resolve host|(n.t|to) connect|connect(ion)? ?(error|failed|timed out)|"
    r"socket has (failed|timed out)|offline|unreachable|LocalEntryNotFound",
    DenialKind.FILE: r"permission denied|read-?only|unable to open",
    DenialKind.PROCESS: r"not permitted",
}


@dataclass(frozen=True)
class Denial:
    kind: DenialKind
    target: str  # a host, a path, or a process's id and name
    frame: Place | None  # the innermost in the project
    has_a_cache: bool = False  # the library then goes on from there, or else says so

    def __str__(self) -> str:
        return self.target + (f" at {where((self.frame,))}" if self.frame else "")

    def shows_in(self, output: str) -> bool:
        """Whether the end of a failed program's output points to it."""
        is_named = self.kind is DenialKind.FILE and os.path.basename(self.target) in output
        return is_named or self.is_in_traceback(output) or bool(re.search(ERRORS[self.kind], output, re.IGNORECASE))

    def is_in_traceback(self, output: str) -> bool:
        return bool(self.frame and f'{self.frame.path.name}", line {self.frame.line},' in output)


def read_denials(
    denied: Denied, traces: Path, hub: str | None, in_project: Callable[[Path, int], Place | None]
) -> Iterator[Denial]:
    """The run's denials. A host name that only adds a search domain to another is left out."""

    def innermost(dumps: Iterable[str]) -> Place | None:
        found = (frame for dump in dumps for frame in DUMPED_FRAME.findall(dump))
        frames = (in_project(Path(_unescaped(name)), int(line)) for name, line in found)
        return next(filter(None, frames), None)

    asked = sorted(place for targets in denied.values() for places in targets.values() for place in places)

    def dump(process: int, start: int) -> str:
        end = next((later for other, later in asked if other == process and later > start), None)
        return Path(dump_file(str(traces), process)).read_text("ascii", "replace")[start:end]

    for kind, targets in denied.items():
        for target, places in targets.items():
            if not (kind == DenialKind.SERVER and any(target.startswith(f"{other}.") for other in targets)):
                named = _with_host_name(target) if kind == DenialKind.SERVER else target
                yield Denial(DenialKind(kind), named, innermost(dump(*place) for place in places))
    if (file := traces / HUB_DUMP).exists():
        latest_first = reversed(file.read_text("ascii", "replace").split(DUMP_START))
        yield Denial(DenialKind.SERVER, urlsplit(hub or HUB).netloc.rpartition("@")[2], innermost(latest_first), True)


def _unescaped(name: str) -> str:
    return name.encode("ascii", "replace").decode("unicode_escape", "replace")


def _with_host_name(target: str) -> str:
    """A name from /etc/hosts needs no look-up, so the supervisor saw only the address."""
    address, _, port = target.rpartition(":")
    hosts = Path("/etc/hosts").read_text("utf-8", "replace") if address and os.path.exists("/etc/hosts") else ""
    found = re.search(rf"(?m)^\s*{re.escape(address.strip('[]'))}[ \t]+([^\s#]+)", hosts)
    return f"{target} ({found[1]}:{port})" if found else target


def cause_of(denials: list[Denial], survived: Container[Denial], output: str, has_trained: bool) -> Denial | None:
    """The denial that made a program fail, time out or never train. Other runs got past those in `survived`."""
    error = _last_error(output)
    if blamed := [denial for denial in denials if denial.is_in_traceback(error)]:
        return blamed[-1]
    suspects = [denial for denial in denials if denial not in survived]
    shown = [denial for denial in suspects if denial.shows_in(error if has_trained else output)]
    # A failed download may be passed over in silence, until the program gives up or misses the file.
    if not has_trained and (TRACEBACK not in output or "FileNotFoundError" in error):
        shown = shown or [denial for denial in suspects if denial.kind is DenialKind.SERVER and not denial.has_a_cache]
    return shown[-1] if shown else None


def _last_error(output: str) -> str:
    """The last traceback with its chain. After a launcher's own traceback, the whole output."""
    start = max((found.start() for found in FIRST_OF_A_CHAIN.finditer(output)), default=0)
    return output if re.search("ChildFailedError|CalledProcessError", output[start:]) else output[start:]
