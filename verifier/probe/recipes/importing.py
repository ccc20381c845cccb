"""Imports a module of the project, with mocks in place of those that it needs only in order to be imported."""

from __future__ import annotations

import importlib
import sys
import traceback
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock

MOST_MISSING = 60


class Importer:
    def __init__(self) -> None:
        self.mocks: dict[str, MagicMock] = {}
        self.errors: dict[str, Exception] = {}  # of the project's own modules among them

    def module(self, name: str) -> ModuleType:
        """Only an import that fails gets a mock, so one that the project treats as optional still fails."""
        top = name.partition(".")[0]
        for broken in (broken for broken in self.errors if _is_in(name, broken)):
            raise self.errors[broken]
        while True:
            before = set(sys.modules)
            try:
                return importlib.import_module(name)
            except Exception as error:
                # A harness starts without these, and a new parent package would not have them as attributes.
                for half in [half for half in sys.modules.keys() - before if _is_in(half, top)]:
                    del sys.modules[half]
                missing = _missing_package(error) or _broken_module(error, top)
                if not missing or _is_in(name, missing) or missing in self.mocks or len(self.mocks) == MOST_MISSING:
                    raise
                sys.modules[missing] = self.mocks[missing] = MagicMock(__spec__=ModuleSpec(missing, None))
                self.errors |= {missing: error} if _is_in(missing, top) else {}

    def uses(self) -> dict[str, int]:
        return {name: len(mock.mock_calls) for name, mock in self.mocks.items()}

    def require_unused(self, before: dict[str, int]) -> None:
        """Whatever has called a mock has computed nonsense."""
        for name in (name for name, count in self.uses().items() if count != before.get(name, 0)):
            raise ImportError(f"it uses `{name}`, which cannot be imported")


def _is_in(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _missing_package(error: BaseException | None) -> str:
    """A library often turns the error into advice of its own."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return error.name
    return _missing_package(error.__cause__ or error.__context__) if error else ""


def _broken_module(error: Exception, package: str) -> str:
    """The innermost of the package's modules that was being imported, such as one for an older NumPy."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>")
    names = [str(frame.f_globals.get("__name__")) for frame in frames]
    return next((name for name in reversed(names) if _is_in(name, package)), "")
