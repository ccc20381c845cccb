"""The files of a project. Each is parsed when it is first needed, as the trees of a large one fill gigabytes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from codemods.source.file import Source, SourceError
from codemods.source.word_index import WordIndex, as_word, nearest_first

T = TypeVar("T")


@dataclass
class Dependencies:
    """What a scan has looked up. Its result holds until a file that it read changes, or a file gains such a word."""

    read: set[Path] = field(default_factory=set)
    words: set[bytes] = field(default_factory=set)  # the empty one is in every file

    def include(self, other: "Dependencies") -> None:
        self.read |= other.read
        self.words |= other.words


class Sources(Mapping[Path, Source]):
    def __init__(self, stored: Mapping[Path, bytes], parsed: Iterable[Source] = ()) -> None:
        self._recent = {source.path: source for source in parsed}
        self._alive = WeakValueDictionary(self._recent)
        self.parsed_bytes_limit: int | None = None  # how many bytes of code stay parsed, besides the files in use
        self._filled = sum(len(source.data) for source in self._recent.values())
        self.stored = {**stored, **{path: source.stored for path, source in self._recent.items()}}
        # A notebook must be passed parsed, so that its code is searched and not its outputs.
        self.code = self.stored | {path: source.data for path, source in self._recent.items()}
        self.index = WordIndex(self.code)
        self.errors: dict[Path, SourceError] = {}
        self.dependencies = Dependencies()
        self.memo: dict[Any, Any] = {}  # results of the analyses that go through all files
        self.while_parsed: dict[Path, dict[Any, Any]] = {}  # results that hold a file's nodes, and are released with it

    def __getitem__(self, path: Path) -> Source:
        """A file that does not parse counts as missing."""
        stored = self.stored[path]
        self.dependencies.read.add(path)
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
        while self.parsed_bytes_limit and self._filled > self.parsed_bytes_limit:
            self.release(next(iter(self._recent)))
        return source

    def __contains__(self, path: object) -> bool:
        return path in self.stored

    def __iter__(self) -> Iterator[Path]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def is_parsed(self, path: Path) -> bool:
        return path in self._recent

    def recording(self, work: Callable[[], T]) -> tuple[T, Dependencies]:
        """The result of the work, and what it looked up, which whoever reuses the result must depend on too."""
        outer, self.dependencies = self.dependencies, Dependencies()
        try:
            return work(), self.dependencies
        finally:
            outer.include(self.dependencies)
            self.dependencies = outer

    def release(self, path: Path) -> None:
        self.while_parsed.pop(path, None)
        if source := self._recent.pop(path, None):
            self._filled -= len(source.data)

    def changed(self, new: Iterable[Source] = (), without: Iterable[Path] = ()) -> "Sources":
        """A copy with these files replaced or left out. It has no limit on how much stays parsed."""
        gone = set(without)
        notebooks = [self[path] for path in self if self.code[path] is not self.stored[path]]
        parsed = (source for source in (*notebooks, *self._recent.values(), *new) if source.path not in gone)
        return Sources({path: data for path, data in self.stored.items() if path not in gone}, parsed)

    def only(self, paths: Iterable[Path]) -> "Sources":
        """A subset of the files, which shares their parsed trees with this set."""
        kept = [path for path in sorted(set(paths)) if path in self]
        notebooks = [self[path] for path in kept if self.code[path] is not self.stored[path]]
        part = Sources({path: self.stored[path] for path in kept}, notebooks)
        part._alive = self._alive
        return part

    def _ask(self, name: str) -> bytes:
        self.dependencies.words.add(word := as_word(name))
        return word

    def _parsed(self, paths: Iterable[Path]) -> Iterator[Source]:
        return filter(None, map(self.get, paths))

    def has_more_definitions(self, name: str, than: int) -> bool:
        """Whether more than so many files define the name. It goes by their text, and parses none."""
        paths = self.index.defining(self._ask(name))[: than + 1]
        self.dependencies.read.update(paths)
        return len(paths) > than

    def defining(self, name: str) -> Iterator[Source]:
        """The files that may define a function or class of this name."""
        return self._parsed(self.index.defining(self._ask(name)))

    def defining_in(self, module: str, name: str, near: Path) -> Iterator[Source]:
        """As `defining`, in a file or a folder of the module's name."""
        return self._parsed(nearest_first(self.index.defining_in(module, self._ask(name)), near))

    def modules_named(self, name: str) -> Iterator[Source]:
        paths = (path for path in self.index.in_modules(self._ask(name)) if path.suffix == ".py")
        return self._parsed(p for p in paths if (p.parent.name if p.stem == "__init__" else p.stem) == name)

    def importing(self, module: Path, name: str) -> Iterator[Path]:
        """The files that may import the name from the module, or from a package that re-exports it. Nearest first."""
        self._ask(module.stem)
        for path in self.index.importing(module, self._ask(name)):
            self.dependencies.read.add(path)
            yield path

    def mentioning(self, name: str, *texts: str) -> Iterator[Source]:
        """The files that have the name, and all the texts."""
        needed = [text.encode() for text in texts if text.isascii()]
        paths = self.index.mentioning(self._ask(name))
        return self._parsed(path for path in paths if all(text in self.code[path] for text in needed))
