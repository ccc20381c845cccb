"""Compares two versions of a file, line by line."""

import difflib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from codemods.source.project import Project


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()  # splits at "\n" only, as git does


def _header(name: bytes) -> bytes:
    """A tab says where a name with spaces ends, so a name that holds one needs quotes."""
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % found[0][0], name)
    return b'"%s"' % escaped if escaped != name else name + b"\t" * (b" " in name)


def unified_diff(original: Project, patched: Mapping[Path, bytes], folder: Path) -> bytes:
    """A patch that `git apply` takes in `folder`.

    It has no `diff --git` line, which would make git count the paths from the top of the repository.
    """
    parts = []
    for path, data in sorted(patched.items()):
        name = os.fsencode(path.relative_to(folder).as_posix())
        old, names = _lines(original.sources[path].stored), (_header(b"a/" + name), _header(b"b/" + name))
        for line in difflib.diff_bytes(difflib.unified_diff, old, _lines(data), *names):
            parts.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(parts)


class LineMap:
    """Follows line numbers from one version of a file to another."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self.blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()

    def follow(self, line: int) -> tuple[int, bool]:
        """The line in the new version, and whether its text is the same."""
        for tag, old_start, old_end, new_start, new_end in self.blocks:
            if old_start < line <= old_end:
                return max(1, min(new_start + line - old_start, max(new_end, new_start + 1))), tag == "equal"
        return line, False

    def unchanged(self, start: int, end: int) -> tuple[int, int] | None:
        """Where a slice of the old lines is in the new, unless it has changed."""
        for tag, old_start, old_end, new_start, _ in self.blocks:
            if tag == "equal" and old_start <= start <= end <= old_end:
                return start - old_start + new_start, end - old_start + new_start
        return None

    @property
    def changed(self) -> list[int]:
        """The new version's lines that the old one does not have."""
        return [line + 1 for tag, _, _, start, end in self.blocks if tag != "equal" for line in range(start, end)]
