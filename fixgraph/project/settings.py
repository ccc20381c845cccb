"""Reads `[tool.fixgraph]`, and checks each value the same way whether it comes from there, a flag or the API."""

import difflib
import os
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from codemods.rules import Rule, all_rules
from fixgraph.errors import FixgraphError
from fixgraph.project.files import shown
from fixgraph.project.options import Device, Options, State, project_root


def configured(paths: Sequence[Path], **flags: Any) -> Options:
    """A flag that is None was not given."""
    for path in paths:
        if not os.path.exists(path):
            is_a_program = path is not paths[0] and shutil.which(path)
            raise FixgraphError(f"{path}: no such file or folder" + ". A command goes after `--`" * bool(is_a_program))
    given = _checked({name: value for name, value in flags.items() if value is not None}, "--")
    stored = _stored(project_root(paths))
    if "select" in given:  # or the settings would take away what the flag asks for
        stored.pop("ignore", None)
    return Options(paths, **stored | given)


def _stored(root: Path) -> dict[str, Any]:
    file = root / "pyproject.toml"
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}) if file.exists() else {}
    except (ValueError, OSError) as error:
        raise FixgraphError(f"{shown(file)}: {error}") from error
    table, where = tools.get("fixgraph", {}) if isinstance(tools, dict) else {}, f"{shown(file)}: [tool.fixgraph]"
    if not isinstance(table, dict):
        raise FixgraphError(f"{where} must be a table")
    for key in (key for key in table if key not in SETTINGS):
        raise FixgraphError(f"{where} has no key `{key}`. {nearest(key, SETTINGS)} The keys are {', '.join(SETTINGS)}.")
    settings = _checked(table, f"{where} ")
    if os.sep in settings.get("python", ""):
        settings["python"] = str(root / os.path.expanduser(settings["python"]))
    if "allow-write" in settings:
        settings["allow-write"] = [str(root / path) for path in settings["allow-write"]]
    return {key.replace("-", "_"): value for key, value in settings.items()}


def _checked(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    checked, readers = dict(values), SETTINGS | {"state": _one_of(State), "command": _command}
    for name, value in values.items():
        key = name.replace("_", "-")
        try:
            checked[name] = readers[key](value) if key in readers else value
        except (ValueError, FixgraphError) as error:
            raise FixgraphError(f"{prefix}{key}: {error}") from error
    return checked


def nearest(word: str, known: Iterable[str]) -> str:
    spellings = {name.lower(): name for name in known}

    def likeness(spelling: str) -> tuple[float, int]:
        """`quick_ratio` forgives swapped letters."""
        matcher = difflib.SequenceMatcher(None, spelling, word.lower())
        return matcher.ratio() + matcher.quick_ratio(), sum(map(str.__eq__, spelling, word.lower()))

    best = max(spellings, key=likeness)
    return f"Did you mean `{spellings[best]}`?"


def rule_named(word: str) -> Rule:
    rules = {name: rule for rule in all_rules().values() for name in (rule.CODE, rule.NAME)}
    for name in (name for name in rules if name.lower() == word.lower()):
        return rules[name]
    raise FixgraphError(f"there is no rule `{word}`. {nearest(word, rules)} `fixgraph explain` lists them.")


def _words(value: object) -> tuple[str, ...]:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError("must be a string or a list of strings")
    return tuple(words)


def _command(value: object) -> Sequence[str]:
    return shlex.split(value) if isinstance(value, str) else _words(value)


def _rules(value: object) -> frozenset[str]:
    codes: list[str] = []
    for word in filter(None, (part.strip() for listed in _words(value) for part in listed.split(","))):
        family = [code for code in all_rules() if word.upper() == "ALL" or code.startswith(word.upper())]
        codes += family or [rule_named(word).CODE]
    return frozenset(codes)


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("must be a string")
    return str(os.fspath(value))


def _paths(value: object) -> tuple[str, ...]:
    paths = tuple(os.path.expanduser(_text(path)) for path in (value if isinstance(value, list | tuple) else [value]))
    if not all(paths):
        raise ValueError("a path must not be empty")
    return paths


def _switch(value: object) -> bool:
    """The string "false" must not allow anything."""
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, without quotes, and not {value!r}")
    return value


def _number(what: str, *kinds: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) not in kinds or not value >= 1:
            raise ValueError(f"must be {what}, at least 1, and not {value!r}")
        return value

    return read


def _one_of(kind: type[Device | State]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if value not in list(kind):
            raise ValueError(f"must be one of {', '.join(kind)}, and not {value!r}. {nearest(str(value), kind)}")
        return kind(value)

    return read


SETTINGS: dict[str, Callable[[Any], Any]] = {
    "run": _command,
    "python": _text,
    "steps": _number("a whole number", int),
    "timeout": _number("a number of seconds", int, float),
    "device": _one_of(Device),
    "select": _rules,
    "ignore": _rules,
    "exclude": _words,
    "allow-network": _switch,
    "allow-write": _paths,
    "allow-uncontained": _switch,
}
