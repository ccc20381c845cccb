"""The shape of an argument, from the names that a docstring, a comment or the code gives to its axes."""

from __future__ import annotations

import re
from typing import Any

from ..signatures import Parameter
from ..values import BATCH, HEADS, LENGTH, SIDE

AXIS = r"[\w.*][\w.*+/' -]{0,24}"
LISTED = rf"[(\[]({AXIS}(?:, ?{AXIS})*),? ?[)\]]"
MULTIPLIED = r"\b(\w+(?: x \w+)+|[A-Z1](?:x[A-Z\d])+)\b"
A_TYPE = r"(?i)tensor|optional|\b(int|float|bool|str|none|default|array|list|tuple)\b"
TIME = r"^[lst]$|len|seq|time|step"
WIDE = r"^[cdef]$|^[cd]_|chan|dim|feat|emb|hid|units|model|(in|out)(put)?_size|filters"


def _axes(parameter: Parameter) -> list[str]:
    name = re.escape(parameter.name)
    for listed in re.findall(LISTED, parameter.description.replace("`", "")):
        is_single = "," not in listed and not re.fullmatch(r"(?i)[bn]|batch\w*", listed)
        if not (re.search(A_TYPE, listed) or is_single or re.fullmatch(r"[-\d., ]+", listed)):
            return str(listed).split(",")
    if multiplied := re.search(MULTIPLIED, parameter.description):
        return re.split(r" x |(?<=[A-Z\d])x", multiplied[1])
    # After an assignment to the name, the shape is that of something else.
    code = re.split(rf"(?m)(?<=\n)(\s*{name} = .*)", parameter.code, maxsplit=1)
    text = "".join(code[:2])
    if unpacked := re.search(rf"(?m)^\s*\(?(\w+(?:, ?\w+)+)\)? = {name}\.(shape|size\(\))\s*(#.*)?$", text):
        return unpacked[1].split(",")
    pattern = re.search(rf"""(?:rearrange|reduce|repeat)\({name}, ?["']([^"'.]+)->""", text)
    return re.findall(r"\([^)]*\)|\w+", pattern[1]) if pattern else []


def _size(axis: str, index: int, rank: int, width: int, model: Any) -> int:
    key = axis.strip().lower().replace(" ", "_")
    if key.isdigit():
        return int(key)
    if type(known := getattr(model, key, None)) is int and known > 0:
        return known
    if "batch" in key or key in ("b", "bs", "bsz") or (not index and not re.search(TIME, key)):
        return BATCH
    if "head" in key or (key == "h" and rank == 4 and index == 1):
        return width // HEADS if "dim" in key else HEADS
    if re.match(r"[hw]($|_|\d|in)|height|width", key) and rank > 3:
        return SIDE
    return width if re.search(WIDE, key) and (rank, index) != (5, 2) else LENGTH


def of(parameter: Parameter, width: int, model: Any) -> tuple[int, ...]:
    """Empty if nothing is said. `width` is the number of features that the model takes."""
    axes = _axes(parameter)
    return tuple(_size(axis, index, len(axes), width, model) for index, axis in enumerate(axes))
