"""Runs a command, and measures its wall time and the peak memory of all its processes together. Linux only."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.15
# OpenMP's threads spin while they wait for each other, so with several a busy machine decides the times.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", **os.environ}


@dataclass(frozen=True)
class Use:
    seconds: float
    host_mib: float
    card_mib: float | None


def nvidia_smi(field: str) -> list[str]:
    """One value for each card, or none if there is no driver."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _on_the_cards() -> float:
    """The driver counts by card, since its figures by process are missing in a container."""
    return sum(float(used) for used in nvidia_smi("memory.used") if used.strip().isdigit())


def _total_mib(root: psutil.Process, size: Callable[[psutil.Process], int]) -> float:
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += size(process)
    return total / 2**20


def _resident(process: psutil.Process) -> int:
    return process.memory_info().rss


def _proportional(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.AccessDenied:
        return _resident(process)


def _on_the_host(root: psutil.Process) -> Iterator[float]:
    """Proportional set sizes, so that what a fork shares with its parent counts once.

    Reading them walks every page, and holds the process up. So it is done at a new high of the resident sizes, which
    are cheap, and otherwise only now and then.
    """
    highest = size = 0.0
    for number in itertools.count():
        resident = _total_mib(root, _resident)
        if resident > highest + 1 or number % 20 == 0:
            highest, size = max(highest, resident), _total_mib(root, _proportional)
        yield size


@contextlib.contextmanager
def _sampling(read: Callable[[], float]) -> Iterator[list[float]]:
    samples, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(read())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def measured(command: Sequence[str], folder: Path) -> tuple[Use, str]:
    """Also returns what it printed. Raises `CalledProcessError` if it fails."""
    has_card, idle, start = bool(nvidia_smi("name")), _on_the_cards(), time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        sizes = _on_the_host(psutil.Process(child.pid))
        with _sampling(sizes.__next__) as host, _sampling(_on_the_cards if has_card else float) as card:
            printed, errors = child.communicate()
            seconds = time.perf_counter() - start
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command, printed, errors)
    return Use(seconds, max(host), max(card) - idle if max(card) > idle else None), printed
