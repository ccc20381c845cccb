"""The files that a program's set-up has written. Each run that starts after the set-up gets a copy of them."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from verifier.sandbox.folders import remove


class NotResumed(Exception):
    """The run has to start from the top. The message says why."""


class SavedSetUp:
    def __init__(self, store: Path) -> None:
        self.store, self.exists = store, False

    def save(self, trees: Sequence[Path]) -> None:
        self.discard()
        self.store.mkdir()
        self.exists = all(_copy(tree, self.store / str(index)) for index, tree in enumerate(trees))
        if not self.exists:  # the runs need the room more
            self.discard()

    def discard(self) -> None:
        self.exists = False
        remove(self.store)

    def restore(self, trees: Sequence[Path]) -> None:
        for index, tree in enumerate(trees):
            remove(tree)
            if not _copy(self.store / str(index), tree):
                self.discard()
                raise NotResumed("the set-up's files could not be copied")


def _copy(source: Path, target: Path) -> bool:
    """With an overlay's whiteouts and attributes."""
    return not subprocess.run(["cp", "-a", "--reflink=auto", source, target], stderr=subprocess.DEVNULL).returncode
