"""Imports a module of the project, with mocks in place of the packages that it needs only in order to be imported."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock

MOST_MISSING = 60


class Importer:
    def __init__(self) -> None:
        self.mocks: dict[str, MagicMock] = {}

    def module(self, name: str) -> ModuleType:
        """Only an import that fails gets a mock, so one that the project treats as optional still fails."""
        top = name.partition(".")[0]
        while True:
            before = set(sys.modules)
            try:
                return importlib.import_module(name)
            except Exception as error:
                missing = _missing_module(error)
                is_own = f"{name}.".startswith(f"{missing}.")
                if not missing or is_own or missing in self.mocks or len(self.mocks) == MOST_MISSING:
                    raise
                sys.modules[missing] = self.mocks[missing] = MagicMock(__spec__=ModuleSpec(missing, None))
                # A new parent package would lack those that were imported already.
                for half in [half for half in sys.modules.keys() - before - {missing} if half.startswith(f"{top}.")]:
                    del sys.modules[half]

    def uses(self) -> dict[str, int]:
        return {name: len(mock.mock_calls) for name, mock in self.mocks.items()}

    def require_unused(self, before: dict[str, int]) -> None:
        """Whatever has called a mock has computed nonsense."""
        for name in (name for name, count in self.uses().items() if count != before.get(name, 0)):
            raise ModuleNotFoundError(f"it uses `{name}`, which is not installed")


def _missing_module(error: BaseException | None) -> str:
    """A library often turns the error into advice of its own."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return error.name
    return _missing_module(error.__cause__ or error.__context__) if error else ""
