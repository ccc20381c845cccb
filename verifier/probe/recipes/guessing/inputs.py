"""Guesses a call's arguments from the model's first layers and from the signature."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

from torch import nn

from ..limits import LARGE_INPUT
from ..signatures import NO_DEFAULT, Parameter
from ..values import BATCH, HEADS, LENGTH, SIDE, WIDTH, Code, Group, Random, Slot, Value, literal_of, literals, sequence
from . import stated_shapes
from .constructors import by_name, objects, words_for

FIRST_LAYERS = 4
USUAL_SIDES = (SIDE, 32, 28, 64, 8, 14, 7, 224)
LARGER_SIDES = (64, 128, 224, 299)
SIGNAL_LENGTHS = (256, 4096, 48000)
INPUT_SIZE = r"(img|image|feat|in|input|spatial|obs|fmap)_(size|res|shape)|^resolution$"
FRAMES = r"(^|_)frames$|temporal_(size|length)|clip_len"
SHAPE = r"(shapes?|size|hw|resolution)$"
GRIDS = {2: (2, 4), 3: (2, 2, 2)}  # of `LENGTH` tokens, by rank
IDS = r"(^|_)(ids?|tokens?|idx|indices|index|text|words|prompts?|actions?)$"
TARGETS = r"(^|_)(labels?|targets?|y|classes|gt)$"
SEVERAL = r"(features|feats|xs|inputs|_list|hiddens|maps|outputs|tensors|skips)$"
COUNTS = r"(^|_)([a-z]{0,3}len|n|i|j|offset|start|start_pos|steps?|batch_size|size|num_\w+)$"


def _settings(model: Any, build: Group | None, pattern: str) -> list[tuple[int, ...]]:
    """The sizes that the model has, or was given, under such a name."""
    given = {s.name: s.default if s.value is None else literal_of(s.value) for s in (build.slots if build else ())}
    named = (value for name, value in (*given.items(), *vars(model).items()) if re.search(pattern, str(name)))
    sizes = (tuple(value) if isinstance(value, (tuple, list)) else (value,) for value in named)
    return [size for size in sizes if size and all(type(side) is int and 0 < side <= 512 for side in size)]


def affordable(batch: int, *sizes: int) -> tuple[int, ...]:
    """One example has to do where a batch would be slow."""
    return 1 if batch * math.prod(sizes) > LARGE_INPUT else batch, *sizes


def _as_set_up(tensor: Random, sizes: list[tuple[int, ...]], frames: list[tuple[int, ...]]) -> Random:
    """An image or a volume of the size that the model was built for."""
    shape = list(tensor.shape)
    for size in sizes[:1] if len(shape) > 3 else ():
        sides = (size * 3 if len(size) == 1 else size)[2 - len(shape) :]
        shape[-len(sides) :] = sides
    if frames and len(shape) == 5:
        shape[2] = frames[0][0]
    return replace(tensor, shape=affordable(*shape))


def _of_width(width: int) -> list[Random]:
    shapes = [(LENGTH, width), (width,), (width, SIDE, SIDE), (SIDE, SIDE, width), (HEADS, LENGTH, width)]
    return [Random((BATCH, *shape)) for shape in (*shapes, (width, LENGTH), (SIDE, width))]


def for_layer(layer: nn.Module) -> list[Random]:
    """Inputs that one of torch's own layers takes."""
    if isinstance(layer, (nn.Embedding, nn.EmbeddingBag)):
        return [Random(shape, "index", layer.num_embeddings) for shape in ((BATCH, LENGTH), (BATCH,))]
    names = ("in_channels", "num_features", "num_channels")
    channels = next((size for name in names if isinstance(size := getattr(layer, name, 0), int) and size), None)
    if channels:
        kinds = "".join(cls.__name__ for cls in type(layer).__mro__)
        ranks = (1, 0) if "1d" in kinds else (3,) if "3d" in kinds else (2,)
        return [Random((BATCH, channels, *[LENGTH if rank == 3 else SIDE] * rank)) for rank in ranks]
    stated = (getattr(layer, name, 0) for name in ("in_features", "in1_features", "embed_dim", "input_size"))
    widths = [*stated, *(shape[-1:] if isinstance(shape := getattr(layer, "normalized_shape", ()), tuple) else [shape])]
    return next((_of_width(width) for width in widths if isinstance(width, int) and width), [])


def likely_tensors(model: Any, build: Group | None) -> list[Random]:
    """Best first."""
    found: list[Random] = []
    widths, sides = [WIDTH], [*USUAL_SIDES]
    if model is not None:
        sizes, frames = _settings(model, build, INPUT_SIZE), _settings(model, build, FRAMES)
        sides = [*(size[-1] for size in sizes), *sides]
        layers = [layer for layer in model.modules() if _is_torchs(layer) and for_layer(layer)][:FIRST_LAYERS]
        found = [_as_set_up(tensor, sizes, frames) for layer in layers for tensor in for_layer(layer)[:2]]
        found += [Random((BATCH, *size[start:])) for size in sizes[:1] for start in (0, 1) if len(size) > 1]
        own = (*model._parameters.values(), *model._buffers.values())
        weights = [p for p in own if p is not None and not nn.parameter.is_lazy(p)]
        widths = [*(max(weight.shape) for weight in weights[:2] if weight.ndim), *widths]
        widths = [*(tensor.shape[-1] for tensor in found[:1] if tensor.maker == "normal"), *widths]
    found += [tensor for width in widths for tensor in _of_width(width)]
    image = next(tensor for tensor in found if len(tensor.shape) == 4)
    found += [Random((BATCH, LENGTH), "index", LENGTH), Random((BATCH, HEADS, LENGTH, LENGTH)), Random((BATCH, LENGTH))]
    found += [Random((*image.shape[:2], side, side)) for side in sides]
    found += [Random((BATCH, 3, SIDE, SIDE)), Random((BATCH, 1, 28, 28)), Random((BATCH,)), Random((LENGTH,), "range")]
    return list(dict.fromkeys([*found, Random((BATCH, WIDTH, 4, 8, 8)), Random((WIDTH, WIDTH)), Random((WIDTH,))]))


def _is_torchs(layer: nn.Module) -> bool:
    return any(cls.__module__.startswith("torch.nn.modules") for cls in type(layer).__mro__[:-2])


def _masks(key: str) -> list[Value]:
    makers = ("false", "true", "ones") if "padding" in key else ("true", "ones", "false")
    shapes = [(BATCH, LENGTH), (LENGTH, LENGTH), (BATCH, 1, LENGTH, LENGTH), (BATCH, LENGTH, LENGTH)]
    return [Random(shape, maker) for maker in makers for shape in (*shapes, (BATCH, 1, SIDE, SIDE))]


def _by_role(parameter: Parameter, tensors: list[Random]) -> list[Value]:
    key, has_width = parameter.key, re.search(r"(?i)\bh\b[^,()]*, w\b", parameter.code.partition(")")[0])
    indices = [tensor for tensor in tensors if tensor.maker == "index"]
    if key in ("device", "dtype"):
        return [Code("device" if key == "device" else "torch.float32")]
    if "mask" in key:
        return _masks(key)
    if re.search(r"(lengths|lens)$", key):
        return [Random((BATCH,), "full", LENGTH), *literals([LENGTH] * BATCH)]
    if re.search(r"(^|_)(pos|positions?|position_ids)$", key) and not re.search(COUNTS, key):
        return [Random((LENGTH,), "range"), Random((BATCH, LENGTH), "range")]
    if re.search(r"(^|_)(rois|b?boxes)$", key):
        boxes = [Random((LENGTH, 4), "positive"), Random((LENGTH, 5), "positive")]
        return [*boxes, sequence("[]", *boxes[:1] * BATCH), Random((BATCH, LENGTH, 4), "positive")]
    if re.search(r"(^|_)labels?$", key):
        return [Random(shape, "labels", 2) for shape in ((BATCH,), (BATCH, LENGTH))]
    if key == "edge_index":
        return [Random((2, LENGTH), "index", BATCH)]
    if re.search(IDS, key):
        return [*indices[:2], Random((BATCH,), "index", 2)] if "token" not in key or tensors[0] in indices else []
    if re.search(SHAPE, key) and "batch" not in key:
        return literals((SIDE, SIDE), *GRIDS.values(), (4, 4), LENGTH)
    if re.search(COUNTS, key):
        counts = literals(*([0] if re.search("offset|start", key) else [BATCH] * ("batch" in key)), LENGTH, 1)
        return [*counts, *[Random((BATCH,), "full", LENGTH)] * key.endswith("len")]
    if re.search(r"^(h|w|height|width)$", key):
        sides = literals(2 if key[0] == "h" else 4, 4, SIDE)  # first a grid of `LENGTH` tokens
        return [*sides, *tensors[:2]] if len(key) > 1 or has_width else [*tensors[:2], *sides]
    return []


def _pyramid(tensors: list[Random], count: int) -> Value:
    """Feature maps, each with half the side of the one before."""
    channels = next(tensor.shape[1] for tensor in tensors if len(tensor.shape) == 4)
    return sequence("[]", *(Random((BATCH, channels, 2 << level, 2 << level)) for level in reversed(range(count))))


def _alternatives(key: str, tensors: list[Random]) -> list[Value]:
    first = next(tensor for tensor in tensors if tensor.maker == "normal")
    found: list[Value] = []
    if re.search(TARGETS, key):
        found += [Random(shape, "index", 2) for shape in ((BATCH,), (BATCH, LENGTH), (BATCH, SIDE, SIDE))]
    if re.search(r"^(t|times?|time_?steps?|sigmas?|noise_level)$", key):
        found += [Random((BATCH,), "positive"), Random((BATCH,), "index", 2), Random((LENGTH,), "range")]
    if re.search(r"(weights|scores|probs|gates?)$", key):
        found += [Random((BATCH, count), "positive") for count in (HEADS, LENGTH)]
    if re.search(SEVERAL, key):
        found += [sequence("[]", *[tensor] * count) for count in (2, 3, 4) for tensor in tensors[:1]]
        found += [_pyramid(tensors, count) for count in (2, 4, 3, 5)]
    if re.search(r"(batch|data|inputs|sample|obs|dict)$", key):
        found += [Group("{}", is_open=True), sequence("()", tensors[0], Random((BATCH,), "index", 2))]
    if re.search(r"(state|hidden|hx|hc|cache|freqs\w*|emb\w*)$", key):
        found += [sequence("()", first, first), *literals(None)]
    return found


def _by_use(parameter: Parameter, tensors: list[Random]) -> list[Value]:
    """What the function does with it: look up a string, count up to it, or unpack it."""
    name, code = rf"(?<![\w.]){re.escape(parameter.name)}\b", parameter.code
    if re.search(rf"{name} = ", code.partition(":\n")[2]):
        return []
    if re.search(rf"""{name}(\[["']|\.(get|items|keys)\()""", code):
        return [Group("{}", is_open=True)]
    if re.search(rf"range\(\s*(\d+, )?{name}[,)]", code):
        return literals(LENGTH)
    if unpacked := re.search(rf"(?m)^\s*\(?(\w+(?:, \w+)+)\)? = {name}$", code):
        slots = [slot_for(Parameter(part, positional=True), tensors) for part in unpacked[1].split(", ")]
        grid = literals(GRIDS.get(len(slots), (BATCH, *[4] * (len(slots) - 1))))
        return grid if re.search(SHAPE, parameter.key) else [Group("()", tuple(slots)), *grid]
    return []


def _as_stated(parameter: Parameter, tensors: list[Random], role: list[Value], model: Any) -> list[Value]:
    first = next(tensor for tensor in tensors if tensor.maker == "normal")
    is_channels_first = len(first.shape) > 3 or first.shape[-1] in USUAL_SIDES
    shape = stated_shapes.of(parameter, first.shape[1 if is_channels_first else -1], model)
    like = next((value for value in (*role, tensors[0]) if isinstance(value, Random)), first)
    if like is tensors[0] and like.maker == "index" and len(shape) > 2:
        like = first
    return [replace(like, shape=shape)] if shape else []


def slot_for(parameter: Parameter, tensors: list[Random], model: Any = None) -> Slot:
    key, annotation = parameter.key, parameter.annotation
    role, others = _by_role(parameter, tensors), _alternatives(key, tensors)
    options: list[Value] = [
        *literals(*parameter.choices),
        *objects(parameter, 0) * (not annotation.startswith("torch.tensor")),
    ]
    if isinstance(parameter.default, bool) or re.match(r"bool\b(?!\[)", annotation):
        options += literals(parameter.default is not True, False)
    elif type(parameter.default) in (int, float) or re.match(r"(int|float)\b(?!\[)", annotation):
        options += [value for value in role if isinstance(value, Code) and value.text.isdigit()]
        options += literals(*by_name(key), *[0.5] * ("float" in annotation), LENGTH, 4, 1)
    elif isinstance(parameter.default, str) or re.match(r"str\b", annotation):
        options += [*words_for(parameter), *literals("")]
    else:
        if re.match(r"(list|sequence|tuple)\[(torch\.)?tensor", annotation):
            options += [sequence("[]", *[tensor] * count) for tensor in tensors[:3] for count in (2, 3)]
        if re.match(r"(list|sequence|tuple)\[(int|str|float)", annotation):
            items = ["a", "b"] if "[str" in annotation else [2] * max(annotation.count("int"), 2)
            options += literals(tuple(items) if annotation.startswith("tuple") else items)
        if re.match(r"(dict|mapping)\[str, (torch\.)?tensor", annotation):
            options += [Group("{}", is_open=True), *(Group("{}", (Slot("0", tensor),)) for tensor in tensors[:3])]
        if "module" in annotation or "callable" in annotation:
            options += [Code(f"torch.nn.Linear({WIDTH}, {WIDTH}).to(device)"), Code("torch.tanh")]
        plain = [tensor for tensor in tensors if tensor.maker != "index" or "float" not in annotation]
        options += [
            *_by_use(parameter, tensors),
            *_as_stated(parameter, plain, role, model),
            *role,
            *plain[:1],
            *others,
            *plain[1:],
            *literals(None, LENGTH, 0.5),
            Code("torch.tanh"),
        ]
        options += [sequence("[]", plain[0], plain[0]), Group("{}", is_open=True)]
    value = options[0] if parameter.required else None
    return Slot(parameter.name, value, tuple(dict.fromkeys(options)), parameter.positional, parameter.default)


def arguments(parameters: list[Parameter], tensors: list[Random], model: Any = None) -> Group:
    """A call gets its first argument even where all are optional."""
    slots = [slot_for(parameter, tensors, model) for parameter in parameters]
    if slots and all(slot.value is None for slot in slots) and parameters[0].default is None:
        slots[0] = slot_for(replace(parameters[0], default=NO_DEFAULT), tensors, model)
    return Group("call", tuple(slots))
