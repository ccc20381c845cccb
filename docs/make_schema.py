"""Writes the JSON Schema of a report from the public dataclasses, so that the two cannot differ."""

import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import fixgraph

FILE = Path(__file__).with_name("report.schema.json")
PLAIN = {str: "string", int: "integer", bool: "boolean", NoneType: "null"}


def schema() -> dict[str, Any]:
    """It allows unknown fields, since later releases may add some."""
    kinds = {name: kind for name in fixgraph.__all__ if is_dataclass(kind := getattr(fixgraph, name))}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A fixgraph report. Made by `make docs`.",
        "$ref": "#/$defs/Report",
        "$defs": {name: _object(kind) for name, kind in kinds.items()},
    }


def _object(kind: Any) -> dict[str, Any]:
    """A field with a default is one that a stored report may lack."""
    required = [field.name for field in fields(kind) if field.default is MISSING]
    properties = {name: _value(hint) for name, hint in get_type_hints(kind).items()}
    return {"type": "object", "required": required, "properties": properties}


def _value(kind: Any) -> dict[str, Any]:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is None:
        return {"type": PLAIN[kind]} if kind in PLAIN else {"$ref": f"#/$defs/{kind.__name__}"}
    if origin is Literal:
        return {"enum": [*parts]}
    if origin is list:
        return {"type": "array", "items": _value(parts[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(parts[1])}
    return {"anyOf": [*map(_value, parts)]}


if __name__ == "__main__":
    FILE.write_text(json.dumps(schema(), indent=1) + "\n")
