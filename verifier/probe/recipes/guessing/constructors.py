"""Guesses a constructor's arguments from their defaults, annotations and names."""

from __future__ import annotations

import enum
import re
import sys
from dataclasses import replace
from typing import Any

from torch import nn

from .. import signatures
from ..script import snake_case
from ..signatures import Parameter, reference
from ..values import (
    BATCH,
    HEADS,
    LENGTH,
    SIDE,
    VOCABULARY,
    WIDTH,
    Code,
    Group,
    Random,
    Slot,
    Value,
    literal_of,
    literals,
    sequence,
)
from . import precedents, stand_ins

DEEPEST = 3  # objects within objects
CONFIG = r"(^|_)(config|cfg|conf|args|opts?|options|h?params|hps?|settings)$"
CONFIG_CLASS = r"(Config|Cfg|Args|Arguments|Options|Params|Settings)$"
SUBMODULE = r"(^|_)(fn|f|func|net|network|model|module|(en|de)coder|backbone|sublayer|layer|layers|body|attn|ff|mlp)$"
LOSS = r"(loss|criterion)(_fn|_func|_function)?$"
LAYER_CLASS = r"(act|norm|block|conv|activation|nonlinearity)(_layer|_fn|_func|_type)?$|_(cls|class|klass|op)$"

# The first pattern that matches a name gives its values, best first.
BY_NAME: list[tuple[str, list[Any]]] = [
    (r"^(use|is|has|with|add|do|no)_|bias$|causal|affine|flag|^batch_first", [False, True]),
    (r"dim_head|head_(dim|size|ch)|^d_(head|k|v|kv)$", [WIDTH // HEADS, WIDTH]),
    (r"heads?$|^h$", [HEADS, 1]),
    (r"^(spatial|n|num|conv)_?dims?$|^dimensions?$|^rank$", [2, 3, 1]),
    (r"(^|_)(idx|index|id|axis|offset)$", [0, 1, -1]),
    (r"kernel|^k(s|size)?$|filter_size", [3, 2, 1]),
    (r"stride|dilation|groups$", [1, 2]),
    (r"^pad", [1, 0]),
    (r"(patch\w*|window|win|chunk|segment|pool|bucket)_?(size|len)|^window$|rank$|^r$", [4, (4, 4), 2]),
    (
        r"(img|image|feat|grid|fmap|out|output)_(size|shape)|input_shape|resolution|^(height|w|shape|size)$",
        [SIDE, (SIDE, SIDE)],
    ),
    (r"vocab|tokens?$|embeddings$|classes|labels$|codes$|codebook_size", [VOCABULARY]),
    (r"(len|length|positions|ctx|block_size|context_size|patches)$", [VOCABULARY, LENGTH, 4]),
    (r"batch", [BATCH]),
    (r"eps", [1e-5]),
    (r"sampl\w+_rate|^(sr|fs)$", [16000]),
    (r"drop|prob|rate$|^p$|momentum|decay|alpha|beta|gamma|tau|temp|sigma|std|thresh|margin|lambda|^lr$", [0.1, 1]),
    (r"ratio|mult|scale|factor|expan|reduction", [2, 1]),
    (r"^(depths|layers|blocks|strides)$", [2, [2, 2], [1, 1, 1, 1]]),
    (
        r"depth$|(layers?|blocks?|levels|repeats|stages|steps|iters|streams|views|maps)(_?num)?$|^n$|top_?k",
        [2, 1, [1, 1, 1, 1]],
    ),
    (r"experts|branches|scales", [4]),
    (r"dims$|sizes$|widths|_list$", [[WIDTH, WIDTH], WIDTH, [WIDTH] * 4]),
    (r"dim|ch(an|s|$)|feat|hidden|size$|width|planes|embd|^d_|^c(_|\d|in|out|$)|^n_?(in|out|f)", [WIDTH, 3, 16]),
    (r"^(num|n)_", [4, 2, WIDTH]),
]
OTHERWISE = [WIDTH, 2, 0.5, [WIDTH, WIDTH], (SIDE, SIDE), True, None]
LAYER_CLASSES = {"norm": ("LayerNorm", "BatchNorm2d", "BatchNorm3d"), "conv": ("Conv2d", "Conv3d", "Conv1d")}
LAYERS = [f"Linear({WIDTH}, {WIDTH})", f"Conv2d({WIDTH}, {WIDTH}, 1)", "Identity()", "ReLU()"]


def construction(cls: type, depth: int = 0) -> Group:
    parameters, is_open = signatures.of_class(cls)
    name = reference(cls)
    slots = [slot_for(parameter, cls, depth) for parameter in parameters]
    if not slots and cls.__init__ is nn.Sequential.__init__:  # type: ignore[misc]
        slots = [Slot("", Code(f"torch.nn.{LAYERS[0]}"), positional=True)]
    return Group(name.text, tuple(slots), name.imports, is_open)


def slot_for(parameter: Parameter, owner: type, depth: int = 0) -> Slot:
    options = tuple(dict.fromkeys(_options(parameter, owner, depth)))
    value = options[0] if parameter.required else None
    return Slot(parameter.name, value, options, parameter.positional, parameter.default)


def by_name(key: str) -> list[Any]:
    return next((values for pattern, values in BY_NAME if re.search(pattern, key)), [])


def objects(parameter: Parameter, depth: int) -> list[Value]:
    """Instances of the classes that the annotation names."""
    found: list[Value] = []
    for cls in parameter.classes:
        if issubclass(cls, enum.Enum):
            name = reference(cls)
            found += [replace(name, text=f"{name.text}.{member}") for member in cls.__members__]
        elif re.search(r"\btype\[", parameter.annotation):
            found += map(reference, _usable(cls))
        elif depth < DEEPEST and cls is not nn.Module and cls.__module__ not in ("torch", "collections.abc", "numpy"):
            kinds = stand_ins.classes_beside(cls, lambda kind: cls in kind.__mro__)  # noqa: B023
            found += [construction(kind, depth + 1) for kind in (cls, *kinds)]
    return found


def _usable(cls: type) -> list[type]:
    """The class, or torch's layers of that kind if it is a private base such as `_ConvNd`."""
    if not cls.__name__.startswith("_"):
        return [cls] * (cls is not nn.Module)
    layers = (kind for kind in vars(nn).values() if isinstance(kind, type) and cls in kind.__mro__[1:])
    return sorted(layers, key=lambda kind: (len(kind.__name__), "2d" not in kind.__name__))[:3]


def _configs(owner: type, depth: int) -> list[Value]:
    """Candidate config objects. The empty ones later get each field that the constructor asks for."""
    nearby = vars(sys.modules[owner.__module__]).values()
    classes = [getattr(owner, "config_class", None)]
    classes += [cls for cls in nearby if isinstance(cls, type) and re.search(CONFIG_CLASS, cls.__name__)]
    declared = [construction(cls, depth + 1) for cls in classes if isinstance(cls, type) and depth < DEEPEST]
    return [*declared[:3], stand_ins.NAMESPACE, Group("{}", is_open=True)]


def _namesakes(parameter: Parameter, owner: type, depth: int) -> list[Value]:
    """For `base_loss`, the package's modules that are called a loss or extend one, and then their classes."""
    word = parameter.key.rpartition("_")[2]

    def fits(cls: type) -> bool:
        names = (snake_case(base.__name__).split("_") for base in cls.__mro__[:-2])
        return issubclass(cls, nn.Module) and any(words[-1] in (word, word.removesuffix("s")) for words in names)

    classes = stand_ins.classes_beside(owner, fits) if not depth else []
    built = [construction(cls, depth + 1) for cls in classes]
    is_plural = word.endswith("s") and not word.endswith("ss")
    return [*(sequence("[]", one, one) if is_plural else one for one in built), *map(reference, classes)]


def _modules(parameter: Parameter) -> list[Value]:
    layers: list[Value] = [Code(f"torch.nn.{layer}") for layer in LAYERS]
    lists: list[Value] = [sequence("[]", layers[0], layers[0]), Code(f"torch.nn.ModuleList([torch.nn.{LAYERS[0]}])")]
    layers = [layers[0], stand_ins.NETWORK, *layers[1:], stand_ins.FACTORY]
    layers = [*stand_ins.LOSSES * bool(re.search(LOSS, parameter.key)), *layers]
    return [*lists, *layers] if re.search(r"list|sequence|iterable", parameter.annotation) else [*layers, *lists]


def _numbers(parameter: Parameter) -> list[Any]:
    named, annotation = by_name(parameter.key), parameter.annotation
    number = next((value for value in named if type(value) in (int, float)), WIDTH)
    if re.match(r"(list|sequence|tuple|iterable)", annotation):
        form = tuple if "tuple" in annotation else list
        return [*(form([number] * count) for count in (2, 3, 4, 1)), *named]
    if re.match(r"float", annotation):
        return [*(float(value) for value in named if type(value) in (int, float) and value < SIDE), 0.5, 1.0]
    return named or [WIDTH, 2, 1] * ("int" in annotation)


def words_for(parameter: Parameter) -> list[Value]:
    """The strings that its docstring quotes, and those that the package uses under that name."""
    quoted = literals(*re.findall(r"""["'`]([\w+-]{1,20})["'`]""", parameter.description))
    used = [value for value in precedents.of(parameter.name, parameter.module) if isinstance(literal_of(value), str)]
    return [*(value for value in used if value in quoted), *used[:3], *quoted[:6], *used[3:]]


def _options(parameter: Parameter, owner: type, depth: int) -> list[Value]:
    key, annotation, default = parameter.key, parameter.annotation, parameter.default
    if isinstance(default, bool) or annotation.startswith("bool"):
        return literals(*(value for value in (False, True) if value is not default))
    if key in ("device", "dtype"):
        return [Code("device" if key == "device" else "torch.float32"), *literals(None)]
    if parameter.choices:
        return literals(*parameter.choices)
    found, words = objects(parameter, depth), words_for(parameter)
    if isinstance(default, str) or re.match(r"str\b", annotation):
        return [*words[:1], *found, *words, *literals(*by_name(key), "relu")]
    used = precedents.of(parameter.name, parameter.module)
    is_number = bool(re.search(r"\b(int|float)\b", annotation)) or type(default) in (int, float)
    numbers = literals(*_numbers(parameter))
    # Sizes are the exception: small ones that agree with each other are better than the package's.
    found += [value for value in used if not (is_number and isinstance(value, Code) and value.imports)][:3] * (
        not by_name(key) and not (is_number and numbers and not parameter.required)
    )
    if re.search(CONFIG, key):
        found += _configs(owner, depth)
    if "tensor" in annotation or re.search(r"(weights?|matrix|table|mean|adj)$", key):
        found += [Random((WIDTH, WIDTH)), Random((WIDTH,), "positive")]
    if not is_number and (re.search(LAYER_CLASS, key) or re.search(r"\btype\[", annotation)):
        names = next((names for word, names in LAYER_CLASSES.items() if word in key), ("ReLU", "ReLU()", "Linear"))
        found += [*(Code(f"torch.nn.{name}") for name in names), *literals("relu") * ("act" in key)]
    is_module = not is_number and not numbers and re.search(f"{SUBMODULE}|{LOSS}", key)
    if re.search(r"module|callable", annotation) or is_module:
        found += _modules(parameter)
    if parameter.required and not is_number and not numbers:
        found += _namesakes(parameter, owner, depth)
    last = [] if is_number else [*_modules(parameter)[:3], *words]
    return [*found, *numbers[:2], *used[:2], *numbers, *used, *literals(*OTHERWISE), *last]
