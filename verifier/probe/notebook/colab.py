"""Stands in for the packages of Colab and Kaggle, whose calls need their browser page. The data has to be on disk."""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any


def _nothing(*_: object, **__: object) -> None:
    pass


def _secret(name: str) -> str:
    if name not in os.environ:
        raise KeyError(f"the notebook reads the secret {name}. Set an environment variable of that name")
    return os.environ[name]


class Uploads(dict):  # type: ignore[type-arg]
    def __missing__(self, name: str) -> bytes:
        return Path(name).read_bytes()


def _contents(uploads: Sequence[str]) -> dict[str, dict[str, Any]]:
    def upload(*_: object, **__: object) -> Uploads:
        if not uploads:
            print("files.upload(): the notebook's saved output names no file, so only a name that it gives is read")
        return Uploads({name: Path(name).read_bytes() for name in uploads})

    return {
        "google.colab": {},
        "google.colab.auth": {"authenticate_user": _nothing},
        "google.colab.data_table": dict.fromkeys(
            ("enable_dataframe_formatter", "disable_dataframe_formatter"), _nothing
        ),
        "google.colab.drive": dict.fromkeys(("mount", "flush_and_unmount"), _nothing),
        "google.colab.files": {"upload": upload, "download": _nothing, "view": _nothing},
        "google.colab.output": dict.fromkeys(("clear", "enable_custom_widget_manager", "eval_js"), _nothing),
        "google.colab.patches": {"cv2_imshow": _nothing},
        "google.colab.runtime": {"unassign": _nothing},
        "google.colab.userdata": {"get": _secret},
        "kaggle_secrets": {"UserSecretsClient": type("UserSecretsClient", (), {"get_secret": staticmethod(_secret)})},
    }


def _imported(statements: Sequence[ast.AST]) -> Iterator[str]:
    """Not under `try` or `if`, where a notebook finds out whether it is in Colab."""
    for node in statements:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".") for alias in node.names)
        elif not isinstance(node, (ast.Try, ast.If, ast.expr)):
            yield from _imported([*ast.iter_child_nodes(node)])


def stand_in_if_needed(statements: Sequence[ast.stmt], uploads: Sequence[str]) -> None:
    imported, has_google = [*_imported(statements)], "google" in sys.modules or importlib.util.find_spec("google")
    wanted = [top for top in ("google.colab", "kaggle_secrets") if any(name.startswith(top) for name in imported)]
    if has_google and importlib.util.find_spec("google.colab"):
        wanted.append("google.colab")
    parents: dict[str, dict[str, Any]] = {} if has_google or "google.colab" not in wanted else {"google": {}}
    for name, members in {**parents, **_contents(uploads)}.items():
        if name in parents or name.startswith(tuple(wanted)):
            sys.modules[name] = module = ModuleType(name)
            vars(module).update(members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None))
            if "." in name:
                parent, _, own = name.rpartition(".")
                setattr(importlib.import_module(parent), own, module)
