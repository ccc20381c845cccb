"""Finds the files that define, import or mention a name, by their text alone. It may find too many, never too few."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from heapq import merge
from itertools import takewhile
from pathlib import Path

# Each pattern starts with a fixed word, which makes `re` many times quicker.
DEFINING = re.compile(rb"def[ \t\\\r\n]+(\w*)"), re.compile(rb"class[ \t\\\r\n]+(\w*)")
IMPORTED = (re.compile(rb"import[ \t]*(\([^()]*\)|(?:.*\\\r?\n)*.*)"),)
IMPORTED_FROM = (re.compile(rb"from[ \t]+([\w.\x80-\xff]+)[ \t\\\r\n]+import"),)
WORD = re.compile(rb"\w+")
MOST_SEARCHES = 100  # after these, an index of all words has paid for itself

Index = dict[bytes, list[Path]]


def as_word(name: str) -> bytes:
    """The name up to its first non-ASCII letter. That part is the same in every encoding."""
    return name.encode("ascii", "replace").partition(b"?")[0]


def words_in(code: bytes) -> set[bytes]:
    return set(WORD.findall(code))


def _distance(path: Path, here: Path) -> int:
    return -sum(takewhile(bool, map(str.__eq__, path.parts[:-1], here.parts)))


def nearest_first(paths: list[Path], here: Path) -> Iterator[Path]:
    """Orders the sorted paths by how many folders they share with `here`."""
    middle = bisect(paths, here.parts, key=lambda path: path.parts)
    before, after = (map(paths.__getitem__, side) for side in (range(middle - 1, -1, -1), range(middle, len(paths))))
    return merge(before, after, key=lambda path: _distance(path, here))


class WordIndex:
    def __init__(self, code: Mapping[Path, bytes]) -> None:
        self._code, self._searches = code, 0
        self._in_modules: dict[tuple[str, bytes], list[Path]] = {}

    @cached_property
    def _paths(self) -> list[Path]:
        return sorted(self._code, key=lambda path: path.parts)

    def _index(self, words: Iterable[Iterable[bytes]]) -> Index:
        found: Index = {}
        for path, of_one_file in zip(self._paths, words, strict=True):
            for word in of_one_file:
                found.setdefault(word, []).append(path)
        return found | {b"": self._paths}

    def _matching(self, patterns: Iterable[re.Pattern[bytes]]) -> Index:
        texts = (b" ".join(text for one in patterns for text in one.findall(self._code[p])) for p in self._paths)
        return self._index(map(words_in, texts))

    @cached_property
    def _definers(self) -> Index:
        return self._matching(DEFINING)

    @cached_property
    def _importers(self) -> Index:
        return self._matching(IMPORTED + IMPORTED_FROM)

    @cached_property
    def _by_module(self) -> Index:
        return self._index(set(map(as_word, (*path.parts[:-1], path.stem))) for path in self._paths)

    @cached_property
    def _by_word(self) -> Index:
        return self._index(words_in(self._code[path]) for path in self._paths)

    def prepare(self) -> None:
        """Builds the indexes. Call it before a fork, so that this is done once."""
        _ = self._definers, self._importers, self._by_module

    def defining(self, word: bytes) -> list[Path]:
        return self._definers.get(word, [])

    def in_modules(self, word: bytes) -> list[Path]:
        """The files of this name, and those in folders of it."""
        return self._by_module.get(word, [])

    def defining_in(self, module: str, word: bytes) -> list[Path]:
        if (module, word) not in self._in_modules:
            paths = _common(self.defining(word), self.in_modules(as_word(module)))
            self._in_modules[module, word] = [path for path in paths if module in (*path.parts[:-1], path.stem)]
        return self._in_modules[module, word]

    def importing(self, module: Path, word: bytes) -> Iterator[Path]:
        """The files that import the module, or import the name from a package above it."""
        named = self._importers.get(word, [])
        lists = [_common(named, self._importers.get(as_word(folder), [])) for folder in module.parts[1:-1]]
        own = as_word(module.parent.name if module.stem == "__init__" else module.stem)
        nearest = (nearest_first(paths, module) for paths in (self._importers.get(own, []), *lists))
        seen = {module}
        for path in merge(*nearest, key=lambda path: _distance(path, module)):
            if path not in seen and word in self._code[path]:
                seen.add(path)
                yield path

    def mentioning(self, word: bytes) -> list[Path]:
        self._searches += 1
        if self._searches > MOST_SEARCHES or not word:
            return self._by_word.get(word, []) if word else self._paths
        whole = re.compile(re.escape(word) + rb"\b(?<!\w" + re.escape(word) + rb")")
        return [path for path in self._paths if word in self._code[path] and whole.search(self._code[path])]


def _common(first: list[Path], second: list[Path]) -> list[Path]:
    """The paths in both sorted lists. The time hardly grows with the longer one."""
    few, many = sorted((first, second), key=len)
    return [path for path in few if many[bisect(many, path.parts, key=lambda other: other.parts) - 1] is path]
