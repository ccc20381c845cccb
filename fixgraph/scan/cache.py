"""Keeps the entries of a scan for the next one. Whatever is wrong with the cache only costs time."""

import contextlib
import gzip
import hashlib
import json
import os
import sys
import zlib
from pathlib import Path

import msgspec

import codemods
from codemods.source.file_set import Sources
from codemods.source.word_index import words_in
from fixgraph.project.options import Options
from fixgraph.scan.entries import Entry
from fixgraph.version import __version__

MOST_SCANS = 200  # the oldest go

Stored = tuple[dict[str, str], dict[str, Entry]]  # each file's digest, and its entry


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _own_code() -> str:
    """Installed from git, two revisions have one version."""
    folders = Path(codemods.__file__).parent, Path(__file__).parent
    return _digest(b"".join(file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py"))))


class Cache:
    """One file for each set of paths and settings. It is replaced whole, and gzip's checksum shows any damage."""

    def __init__(self, options: Options, include_possible: bool, sources: Sources) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME", ""))
        self.folder = (home if home.is_absolute() else Path(os.path.expanduser("~/.cache"))) / "fixgraph"
        paths = sorted(str(path.resolve()) for path in options.paths)
        key = __version__, _own_code(), sys.version, paths, list(options.exclude), include_possible
        self.file = self.folder / f"scan-{_digest(json.dumps(key).encode())}.json.gz"
        self.sources = sources
        self.digests = {str(path): _digest(data) for path, data in sources.stored.items()}

    def fresh_entries(self) -> dict[Path, Entry]:
        try:
            stored = json.loads(gzip.decompress(self.file.read_bytes()))
            digests, entries = msgspec.convert(stored, Stored, dec_hook=lambda _, name: Path(name))
        except (OSError, EOFError, zlib.error, ValueError, msgspec.ValidationError):
            return {}
        changed = {name for name in digests.keys() | self.digests if digests.get(name) != self.digests.get(name)}
        texts = (self.sources.code[Path(name)] for name in changed if name in self.digests)
        words = {word.decode() for text in texts for word in words_in(text)} | ({""} if changed else set())
        return {
            path: entry
            for path in self.sources
            if (entry := entries.get(str(path))) and str(path) not in changed
            if changed.isdisjoint(entry.read) and words.isdisjoint(entry.words)
        }

    def save(self, entries: dict[Path, Entry]) -> None:
        stored: Stored = self.digests, {str(path): entry for path, entry in entries.items()}
        text = json.dumps(msgspec.to_builtins(stored, enc_hook=str))  # msgspec's own JSON refuses undecodable names
        draft = self.file.with_suffix(f".{os.urandom(8).hex()}")
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(gzip.compress(text.encode(), 1))
                draft.replace(self.file)
            finally:
                draft.unlink(missing_ok=True)
            for old in sorted(self.folder.glob("scan-*"), key=os.path.getmtime)[:-MOST_SCANS]:
                old.unlink()
