"""Calls back when the program has imported a module."""

from __future__ import annotations

import contextlib
import gc
import importlib.machinery
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def at_full_speed() -> Iterator[None]:
    """For importing a library, which runs none of the program's lines and leaves little garbage."""
    tracer, collects = sys.gettrace(), gc.isenabled()
    sys.settrace(None)
    gc.disable()
    try:
        yield
    finally:
        sys.settrace(tracer)
        if not gc.get_freeze_count():  # makes the new objects old, without a collection for each generation
            gc.freeze()
            gc.unfreeze()
        if collects:
            gc.enable()


class AfterImport:
    """An import finder that calls back once a module has been executed."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.callbacks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_then_call(module: Any) -> None:
                with at_full_speed():
                    execute(module)
                for callback in self.callbacks[name]:
                    callback(module)

            spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


_finder = AfterImport()


def after_import(callbacks: dict[str, Callable[[Any], None]]) -> None:
    for name, callback in callbacks.items():
        _finder.callbacks.setdefault(name, []).append(callback)
        if name in sys.modules:
            callback(sys.modules[name])
    sys.meta_path[:] = [_finder, *(finder for finder in sys.meta_path if finder is not _finder)]
