"""What all runs of a job have in common: their folders, and the way in which files are protected."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from verifier.exceptions import CannotRun
from verifier.plan import Job
from verifier.sandbox.folders import remove
from verifier.sandbox.job_text import JobText
from verifier.sandbox.keeper import Keeper
from verifier.sandbox.overlay import MountKind, Overlay

PROBE = Path(__file__).parent.with_name("probe")
NETWORK_CARDS = "/dev/infiniband"
LONGEST_TEMP = 60  # multiprocessing makes sockets in it, whose paths may have about 100 bytes


@dataclass(frozen=True)
class Isolation:
    local: Path  # scratch on this machine
    common: Path  # scratch that every process of the job can reach
    temp: Path  # the runs' temp folder, under a shadow
    probe: Path
    overlay: Overlay | None
    shadowed: bool
    passed: list[str]  # the folders in which writes are real
    landlock: bool
    supervised: bool

    @property
    def scratch(self) -> list[Path]:
        return sorted({self.local, self.common, self.temp.parent})


def set_up(job: Job, keeper: Keeper, sources: JobText) -> Isolation:
    local = common = _folder(keeper, None, "cannot make a scratch folder")
    probe = PROBE
    if job.shared:
        common = _folder(keeper, str(job.shared), f"--trace-dir {job.shared}")
        probe = shutil.copytree(PROBE, common / "probe", ignore=shutil.ignore_patterns("__pycache__"))
    short = local if len(os.fsencode(local)) < LONGEST_TEMP else _folder(keeper, "/tmp", "cannot make a folder in /tmp")
    real = {local, common, short, *job.allowed.writes}
    overlay, places = None, {place for place in sources.places() if not any(map(place.is_relative_to, real))}
    if job.overlay and sys.platform == "linux":
        planned = Overlay(job.project, places | sources.usual_places(), real, job.allowed.network)
        overlay = _tried(planned, keeper, local)
    enough = overlay and not job.shared and all(map(overlay.takes_writes_to, {job.project, *places}))
    passed = sorted(map(str, real)) + [NETWORK_CARDS] * job.allowed.network
    means = {"landlock": False, "supervised": False}
    if sys.platform == "linux":
        means = keeper.ask("confine", network=job.allowed.network, writable=None if overlay else passed)
    return Isolation(local, common, short / "tmp", probe, overlay, not enough, passed, **means)


def _folder(keeper: Keeper, parent: str | None, trouble: str) -> Path:
    try:
        return Path(keeper.ask("folder", parent=parent))
    except OSError as error:
        raise CannotRun(f"{trouble}: {error.strerror}") from error


def _tried(overlay: Overlay, keeper: Keeper, scratch: Path) -> Overlay | None:
    """The overlay, if a trial mount works. Nothing else shows what the kernel and each disk allow."""

    def trial() -> list[str] | None:
        try:
            refused: list[str] | None = keeper.ask("try", layout=overlay.lay_out(scratch / "trial", {}, scratch))
            return refused
        finally:
            remove(scratch / "trial")

    refused = trial()
    if refused:
        overlay.do_without(map(Path, refused))
        refused = trial()
    return overlay if refused == [] and MountKind.OVERLAY in overlay.kinds.values() else None
