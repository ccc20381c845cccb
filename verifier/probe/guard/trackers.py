"""Keeps trackers switched off where the program's own settings would outrank those that it was started with."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..imports import after_import
from .patching import change_argument


def hold_trackers_off(settings: dict[str, str]) -> None:
    def store(*_: Any) -> str:
        return settings["MLFLOW_TRACKING_URI"]

    def wandb(package: Any) -> None:
        if hasattr(package, "init"):  # else it is a folder of logs, or the project's own module
            init = package.init
            package.init = functools.wraps(init)(lambda *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"}))

    def mlflow(package: Any) -> None:
        if hasattr(package, "MlflowClient"):
            for position, kind in enumerate(("tracking", "registry"), start=1):
                change_argument(package.MlflowClient, "__init__", position, f"{kind}_uri", store)
                for owner in (package, package.tracking):
                    if hasattr(owner, f"set_{kind}_uri"):
                        change_argument(owner, f"set_{kind}_uri", 0, "uri", store)

    change_argument(type(os.environ), "__setitem__", 2, "value", lambda value, args, _: settings.get(args[1], value))
    after_import({"wandb": wandb, "mlflow": mlflow})
