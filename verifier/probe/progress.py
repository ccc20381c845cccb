"""How far the run has got. The watchers share it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Progress:
    unrecorded: list[list[float]]  # from and to which step no numbers are wanted
    steps: int = 0  # that are complete
    backwards: int = 0  # that have finished

    @property
    def recording(self) -> bool:
        return not any(first <= self.steps + 1 <= last for first, last in self.unrecorded)
