"""Keeps wandb and MLflow switched off where the program's own arguments would outrank the environment."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..imports import after_import
from .patching import change_argument


def hold_trackers_off() -> None:
    store = os.environ.get("MLFLOW_TRACKING_URI")

    def wandb(package: Any) -> None:
        if hasattr(package, "init"):  # else it is a folder of logs, or the project's own module
            init = package.init
            package.init = functools.wraps(init)(lambda *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"}))

    def mlflow(package: Any) -> None:
        if hasattr(package, "MlflowClient"):
            for owner in (package, package.tracking):
                change_argument(owner, "set_tracking_uri", 0, "uri", lambda *_: store)
            change_argument(package.MlflowClient, "__init__", 1, "tracking_uri", lambda *_: store)

    after_import({"wandb": wandb, "mlflow": mlflow})
