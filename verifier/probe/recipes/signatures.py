"""Reads what a class or function takes, and how a harness can name it."""

from __future__ import annotations

import inspect
import keyword
import re
import sys
import typing
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from torch import nn

from .script import RESERVED, snake_case
from .values import Code

NO_DEFAULT = inspect.Parameter.empty
STATED_TYPE = (
    r"[(:] ?`*((?:list|tuple|sequence)(?:\[| of )[\w.]+"
    r"|(?:int|float|bool|str|list|tuple|callable|\S*tensor|\S*module)\b)"
)
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any = NO_DEFAULT
    annotation: str = ""  # in lower case and without a leading `Optional` or `Union`, or else the docstring's word
    classes: tuple[type, ...] = ()  # that the annotation names
    choices: tuple[Any, ...] = ()  # of a `Literal`
    positional: bool = False
    description: str = ""  # by a docstring or a comment
    code: str = ""  # of its function
    module: str = ""

    @property
    def required(self) -> bool:
        return self.default is NO_DEFAULT

    @property
    def key(self) -> str:
        return snake_case(self.name)


def reference(thing: Any) -> Code:
    module, name = thing.__module__, thing.__qualname__
    if getattr(nn, name, None) is thing:
        return Code(f"torch.nn.{name}")
    top, _, rest = name.partition(".")
    alias = f"{top}_" if top in RESERVED else top
    if all(part.isidentifier() and not keyword.iskeyword(part) for part in module.split(".")):
        line = f"from {module} import {top}" + f" as {alias}" * (alias != top)
    else:
        line = f'{alias} = __import__({module!r}, fromlist=["*"]).{top}'
    return Code(f"{alias}.{rest}".rstrip("."), (line,))


def _leaves(annotation: Any) -> Iterator[Any]:
    inner = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    for part in inner:
        yield from _leaves(part)
    if not inner:
        yield annotation


def _resolved(annotation: Any, function: Any) -> Any:
    """An annotation may be a string that only a type checker can read."""
    try:
        namespace = vars(sys.modules[function.__module__])
        return eval(annotation, dict(namespace)) if isinstance(annotation, str) else annotation
    except Exception:
        return annotation


@cache
def _code_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _description(name: str, text: str) -> str:
    """What follows the name in a docstring of any usual style or in a comment, with the lines indented below it."""
    entry = rf"(?m)^([ \t]*)(?:# ?|[-*] |:param |@param )?[*`]*{re.escape(name)}[*`]* ?([:(\[-].*(?:\n\1[ \t]+\S.*)*)"
    return " ".join(word for _, said in re.findall(entry, text)[:2] for word in said.split())


def _stated_type(description: str) -> str:
    found = re.match(STATED_TYPE, description.lower())
    return found[1].replace(" of ", "[") if found else ""


def _declared(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def _described(declared: inspect.Parameter, function: Any, positional: bool, about: str = "") -> Parameter:
    """`about` is the docstring of the class."""
    plain = getattr(function, "__func__", function)
    code = _code_of(plain) if inspect.isfunction(plain) else ""
    comments = re.findall(r"(?m)^\s*#.*", code)
    said = _description(declared.name, "\n".join([inspect.cleandoc(function.__doc__ or ""), about, *comments]))
    module = getattr(function, "__module__", None) or ""
    found = Parameter(declared.name, declared.default, _stated_type(said), (), (), positional, said, code, module)
    annotation = _resolved(declared.annotation, function)
    if annotation is NO_DEFAULT:
        return found
    leaves = list(_leaves(annotation))
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    classes = tuple(leaf for leaf in leaves if isinstance(leaf, type) and leaf.__module__ not in ("builtins", "typing"))
    choices = tuple(leaf for leaf in leaves if "Literal" in text and isinstance(leaf, (str, int)))
    text = re.sub(r"^(optional|union)\[|collections\.abc\.|typing\.", "", text.lower())
    return replace(found, annotation=text, classes=classes, choices=choices)


def of_function(function: Any, about: str = "") -> list[Parameter]:
    """`*inputs` counts as one argument where there is no other."""
    declared = _declared(function)
    named = [
        _described(given, function, given.default is NO_DEFAULT and given.kind is not given.KEYWORD_ONLY, about)
        for given in declared
        if given.kind not in VARIADIC
    ]
    is_variadic = any(given.kind is given.VAR_POSITIONAL for given in declared)
    return named if named or not is_variadic else [Parameter("x", positional=True)]


@cache
def of_class(cls: Any) -> tuple[list[Parameter], bool]:
    """With what `**kwargs` hands on to the bases, and whether any further name is taken.

    What a base requires counts as optional, since the class may supply it.
    """
    found: dict[str, Parameter] = {}
    is_open = False
    for base in (base for base in cls.__mro__ if "__init__" in vars(base) and base not in (nn.Module, object)):
        function = vars(base)["__init__"]
        declared = _declared(function)[1:]
        for given in (given for given in declared if given.kind not in VARIADIC):
            parameter = _described(
                given, function, given.kind is given.POSITIONAL_ONLY, inspect.cleandoc(base.__doc__ or "")
            )
            found.setdefault(
                given.name, replace(parameter, default=None) if is_open and parameter.required else parameter
            )
        if not any(given.kind is given.VAR_KEYWORD for given in declared):
            break
        is_open = True
    return list(found.values()), is_open


def own_methods(cls: type, of_the_class_too: bool = False) -> dict[str, Any]:
    """The public ones that torch's classes do not have."""
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    members |= {
        name: value.__func__ for name, value in members.items() if of_the_class_too and isinstance(value, classmethod)
    }
    own = (name for name, value in members.items() if inspect.isfunction(value) and not hasattr(nn.Module, name))
    return {name: members[name] for name in own if name[0] != "_" and not members[name].__module__.startswith("torch.")}


def names_in(function: Any) -> set[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return {*code.co_names, *code.co_varnames} if code else set()
