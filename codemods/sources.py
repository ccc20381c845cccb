"""The files of a project. Each is parsed when it is first needed, as the trees of a large one fill gigabytes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from codemods.source import Source, SourceError

# Each pattern starts with a fixed word, which makes `re` many times quicker.
DEFINING = re.compile(rb"def[ \t\\\r\n]+(\w*)"), re.compile(rb"class[ \t\\\r\n]+(\w*)")
IMPORTING = re.compile(rb"import[ \t]*(\([^()]*\)|.*)"), re.compile(rb"from[ \t]+([\w.]+)[ \t]+import[ \t]*\*")
WORD = re.compile(rb"\w+")


def words_in(code: bytes) -> set[bytes]:
    return set(WORD.findall(code))


@dataclass
class Questions:
    """What an analysis has asked. Its result holds until a file that it read changes, or one gets such a word."""

    read: set[Path] = field(default_factory=set)
    words: set[bytes] = field(default_factory=set)


class Sources(Mapping[Path, Source]):
    """With `room`, only so many bytes of the files that nobody holds stay parsed."""

    def __init__(self, stored: Mapping[Path, bytes], parsed: Iterable[Source] = (), room: int | None = None) -> None:
        self._recent = {source.path: source for source in parsed}
        self._alive = WeakValueDictionary(self._recent)
        self._room, self._filled = room, sum(len(source.data) for source in self._recent.values())
        self.stored = {**stored, **{path: source.stored for path, source in self._recent.items()}}
        # A notebook has to be given parsed, so that its code is searched and not its outputs.
        self.code = self.stored | {path: source.data for path, source in self._recent.items()}
        self.errors: dict[Path, SourceError] = {}
        self.asked = Questions()

    def __getitem__(self, path: Path) -> Source:
        """A file that does not parse counts as missing."""
        stored = self.stored[path]
        self.asked.read.add(path)
        if source := self._recent.pop(path, None):
            self._recent[path] = source
            return source
        try:
            source = self._alive.get(path) or Source(path, stored)
        except SourceError as error:
            self.errors[path] = error
            raise KeyError(path) from error
        self._recent[path] = self._alive[path] = source
        self._filled += len(source.data)
        while self._room and self._filled > self._room:
            self._filled -= len(self._recent.pop(next(iter(self._recent))).data)
        return source

    def __contains__(self, path: object) -> bool:
        return path in self.stored

    def __iter__(self) -> Iterator[Path]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def changed(self, new: Iterable[Source] = (), without: Iterable[Path] = ()) -> "Sources":
        """It keeps all that it parses."""
        gone = set(without)
        notebooks = [self[path] for path in self if self.code[path] is not self.stored[path]]
        parsed = (source for source in (*notebooks, *self._recent.values(), *new) if source.path not in gone)
        return Sources({path: data for path, data in self.stored.items() if path not in gone}, parsed)

    def _index(self, patterns: Iterable[re.Pattern[bytes]]) -> dict[bytes, list[Path]]:
        found: dict[bytes, list[Path]] = {b"": list(self)}
        for path, code in self.code.items():
            for word in words_in(b" ".join(text for pattern in patterns for text in pattern.findall(code))):
                found.setdefault(word, []).append(path)
        return found

    @cached_property
    def definers(self) -> dict[bytes, list[Path]]:
        return self._index(DEFINING)

    @cached_property
    def importers(self) -> dict[bytes, list[Path]]:
        return self._index(IMPORTING)

    def build_indexes(self) -> None:
        """Before a fork, so that they are built once."""
        _ = self.definers, self.importers

    def _ask(self, name: str) -> bytes:
        """The name up to its first letter that is not ASCII, which is spelled alike in every encoding."""
        word = name.encode("ascii", "replace").partition(b"?")[0]
        self.asked.words.add(word)
        return word

    def defining(self, name: str) -> list[Path]:
        """The files that may define a function or class of this name. The caller reads those that it relies on."""
        return self.definers.get(self._ask(name), [])

    def importing(self, name: str, module: str) -> list[Path]:
        """As `defining`: the files that have the name, and may import it or its module."""
        word = self._ask(name)
        paths = (*self.importers.get(word, ()), *self.importers.get(module.encode(errors="replace"), ()))
        return [path for path in dict.fromkeys(paths) if word in self.code[path]]

    def has(self, path: Path, text: str) -> bool:
        self.asked.read.add(path)
        return text.encode(errors="replace") in self.code[path]

    def mentioning(self, name: str, *texts: str) -> Iterator[Source]:
        """The files that may have the name, and have all the texts."""
        word, needed = self._ask(name), [text.encode() for text in texts if text.isascii()]
        paths = (path for path, code in self.code.items() if word in code and all(text in code for text in needed))
        return filter(None, map(self.get, paths))
