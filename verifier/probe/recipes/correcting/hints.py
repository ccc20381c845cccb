"""The values that an error asks for: an object with a method, an instance of a class, a list, or a word."""

from __future__ import annotations

import ast
import contextlib
import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch

from ...instrument.frames import is_program
from ..attempts import Attempt, Phase
from ..guessing import constructors, precedents, stand_ins
from ..signatures import reference
from ..syntax_trees import looked_up
from ..values import (
    BATCH,
    LENGTH,
    WIDTH,
    Code,
    Group,
    Random,
    Slot,
    Value,
    imports_of,
    literal_of,
    literals,
    render,
    sequence,
)
from . import blame

WANTS_A_CALLABLE = r"not callable|forward\(\) (takes|got)|is not a Module subclass|as child module"
WANTS_A_TENSOR = r"(be|[Ee]xpected|type|of|and) (an? )?.?(torch\.)?Tensor|Tensor.? and|not supported between"
WANTS_A_LIST = r"not (iterable|subscriptable|reversible)|has no len|non-iterable|must be (a )?(tuple|list|sequence)"
WANTS_ANOTHER_LENGTH = r"(list|tuple) index out of range|values to unpack|\blen\(|length|list of \d values"
TOO_SMALL = r"too small|input size|more than 1 value|smaller than"
RANK = r"\.ndim$|\.dim\(\)$|^len\(.*\.(shape|size\(\))\)$"
WANTS_A_NUMBER = r"(be|of) (ints?|Number|float)\b|an integer|to (a |Python )?(scalar|index)|Boolean value|invalid comb"
LENGTHS = (2, 3, 4, 5, 1, 6)
UNRELATED = 4
MOST_WORDS = 8


class Hints:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.code = attempt, attempt.failing_code
        self.distances = blame.distances(attempt.frames)
        self.message = " ".join([str(attempt.error), *self._failed_comparisons()])
        self.lacking = re.findall(r"has no attribute '(\w+)'", self.message)
        self.in_message = set(re.findall(r"[\w+-]+", self.message.lower()))

    @property
    def wants_larger_inputs(self) -> bool:
        return bool(re.search(TOO_SMALL, self.message))

    def distance(self, slot: Slot) -> int:
        """0 for an argument that the message names or quotes, up to `UNRELATED`."""
        given = literal_of(slot.value)
        is_quoted = isinstance(given, str) and given.lower() in self.in_message
        if is_quoted or (len(str(slot.name)) > 1 and str(slot.name).lower() in self.in_message):
            return 0
        return 1 + self.distances.get(slot.name, blame.PASSED_BY if slot.name == "" else UNRELATED - 1)

    def is_related(self, slot: Slot) -> bool:
        return self.distance(slot) < UNRELATED

    def blames(self, slot: Slot) -> bool:
        """An error often names only the type of what was wrong. A default is seldom that, unless it is None."""
        if slot.value is None:
            return type(slot.default).__name__.lower() in self.in_message and (
                slot.default is None or self.is_related(slot)
            )
        return _type_name(slot.value).lower() in self.in_message

    def values_for(self, slot: Slot) -> list[Value]:
        is_module = slot.value is not None and re.match(r"torch\.nn\.\w+\(|[A-Z]\w*\(", render(slot.value))
        modules: list[Value] = []
        if is_module and (self.lacking or self.attempt.phase > Phase.BUILDING):
            modules = [stand_ins.NETWORK]
        elif is_module and slot.value and self._has_called_a_layer:  # in order to make one
            modules = [Code(is_module[0][:-1], tuple(imports_of(slot.value))), stand_ins.FACTORY]
        return [*self.of_another_form(slot), *self._objects, *modules, *self._words]

    @property
    def _has_called_a_layer(self) -> bool:
        return any(frame.f_code.co_name == "_call_impl" for frame, _ in self.attempt.frames)

    def of_another_form(self, slot: Slot) -> list[Value]:
        return [*self._lists(slot.value), *self._tensors(slot.value) * self.blames(slot), *self._numbers(slot.value)]

    def is_alike(self, slot: Slot) -> bool:
        """Whether it is a list, or is of the type that the error names."""
        return bool(_items(slot.value)) or (self.blames(slot) and self.is_related(slot))

    def in_step(self, group: Group) -> Iterator[Group]:
        """With all lists of one length, as when each has an entry for each axis or for each stage."""
        lengths = {len(_items(slot.value)) for slot in group.slots} - {0}
        for count in sorted(lengths, reverse=True) if len(lengths) > 1 else ():
            yield group.having(*(s.holding(_of_length(s.value, count)) if _items(s.value) else s for s in group.slots))

    def _lists(self, value: Value | None) -> list[Value]:
        items = _items(value)
        is_short = "index out of range" in self.message and isinstance(literal_of(value), int)
        if value and not items and (is_short or re.search(WANTS_A_LIST, self.message)):
            return [sequence("[]", *[value] * count) for count in LENGTHS]
        if items and re.search(WANTS_ANOTHER_LENGTH, self.message + self.code):
            return [_of_length(value, count) for count in LENGTHS]
        return []

    def _tensors(self, value: Value | None) -> list[Value]:
        is_wanted = re.search(WANTS_A_TENSOR, self.message) or any(hasattr(torch.Tensor, name) for name in self.lacking)
        if not is_wanted or isinstance(value, Random):
            return []
        return [Random((WIDTH,), "positive"), Random((WIDTH,), "range"), Random((WIDTH, WIDTH), "positive")]

    def _numbers(self, value: Value | None) -> list[Value]:
        if not re.search(WANTS_A_NUMBER, self.message):
            return []
        return literals(LENGTH, BATCH, 4, 1) if isinstance(value, Random) else _items(value)[:1]

    @cached_property
    def _objects(self) -> list[Value]:
        target, found = self.attempt.guess.target, list[Value]()
        namespace = {name: value for frame, _ in self.attempt.frames for name, value in frame.f_globals.items()}
        tested = " ".join(re.findall(r"isinstance\(([^)]*)", self.code)) + " " + self.message
        bases = {base for name in re.findall(r"\w+", tested) if isinstance(base := namespace.get(name), type)}
        classes = stand_ins.classes_beside(target, lambda cls: bases.intersection(cls.__mro__)) if bases else []
        for name in self.lacking:
            if not any(hasattr(kind, name) for kind in (str, list, dict, torch.Tensor)):
                classes += stand_ins.classes_beside(target, lambda cls: stand_ins.has_member(cls, name))  # noqa: B023
                found += [stand_ins.NAMESPACE]
        if re.search(WANTS_A_CALLABLE, self.message):
            found += [stand_ins.NETWORK, stand_ins.FACTORY]
        return [*(constructors.construction(cls, 1) for cls in classes), *found, *map(reference, classes)]

    @cached_property
    def _deciding(self) -> list[tuple[ast.AST, dict[str, Any]]]:
        """The parts of the failing statement and of the tests that led to it, each with the variables there."""
        own = [(frame, line) for frame, line in self.attempt.frames if is_program(frame.f_code.co_filename)]
        scopes = [(blame.deciding(f.f_code.co_filename, line), {**f.f_globals, **f.f_locals}) for f, line in own[-1:]]
        return [(node, names) for expressions, names in scopes for whole in expressions for node in ast.walk(whole)]

    @cached_property
    def _words(self) -> list[Value]:
        """The choices that the failing code has for a string, or for a key."""
        if "module 'torch.nn" in self.message:
            return literals("ReLU", "LSTM", "relu")
        if not isinstance(self.attempt.error, KeyError) and not re.search(r"\b(raise|assert) ", self.code):
            return []
        found: list[Any] = []
        for node, names in self._deciding:
            for part in (node, *getattr(node, "comparators", ())):
                value = looked_up(part, names)
                is_compared = part is not node and isinstance(value, str)
                keys = precedents.keys_of(value)
                found += [value] if is_compared else [k for k in keys if isinstance(k, str) or isinstance(value, dict)]
        found += re.findall(r"""["']([\w+-]{1,20})["']""", self.message)
        return literals(*[*dict.fromkeys(found)][:MOST_WORDS])

    def _evaluated(self, kind: Callable[[ast.AST], list[ast.expr]]) -> Iterator[tuple[str, list[Any]]]:
        """The values of the operands of an `assert` or of the test above a `raise`, after the first one's text."""
        for node, names in self._deciding if re.search(r"\b(raise|assert)\b", self.code) else ():
            if operands := [ast.unparse(operand) for operand in kind(node)]:
                with contextlib.suppress(Exception):
                    yield operands[0], [eval(operand, names) for operand in operands]

    def _failed_comparisons(self) -> Iterator[str]:
        """In the words of torch's own errors."""
        for left, values in self._evaluated(lambda n: [n.left, *n.comparators] if isinstance(n, ast.Compare) else []):
            plain = [tuple(value) if isinstance(value, torch.Size) else value for value in values]
            plain = [value for value in plain if isinstance(value, (int, str, tuple, list, torch.dtype))]
            yield f"expected {plain[-1]} dims" if plain and re.search(RANK, left) else repr(plain)

    @cached_property
    def multiples(self) -> list[tuple[int, int]]:
        """Each size that failed a test for divisibility, with a size that passes, and the same for the divisor."""
        remainders = self._evaluated(
            lambda n: [n.left, n.right] if isinstance(getattr(n, "op", 0), ast.Mod) and isinstance(n, ast.BinOp) else []
        )
        pairs = [(a, b) for _, (a, b) in remainders if type(a) is type(b) is int and min(a, b) > 0]
        found = (((a, math.lcm(a, b)), (b, math.gcd(a, b))) if a % b else ((a, a + 1),) for a, b in pairs)
        return [pair for both in found for pair in both]


def _items(value: Value | None) -> list[Value]:
    if isinstance(value, Group) and value.form in ("[]", "()"):
        return [slot.value for slot in value.slots if slot.value]
    return literals(*given) if isinstance(given := literal_of(value), (list, tuple)) else []


def _of_length(value: Value | None, count: int) -> Value:
    items = _items(value)
    return sequence("()" if value and render(value)[0] == "(" else "[]", *[*items, *items[-1:] * count][:count])


def _type_name(value: Value) -> str:
    if isinstance(value, Random):
        return "Tensor"
    if (given := literal_of(value)) is not value:
        return type(given).__name__
    text = render(value)
    return {"[": "list", "(": "tuple", "{": "dict"}.get(text[0]) or text.partition("(")[0].rpartition(".")[2]
