"""Switches experiment trackers off: by environment variables, and by patches where a program overrides those."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..instrument.imports import after_import
from .patching import change_argument

OFF_SWITCHES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "NEPTUNE_MODE": "offline",  # the one quiet mode that both of its clients know
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
NOT_IN_AN_EMPTY_STORE = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")


def switched_off(store: str) -> dict[str, str]:
    """MLflow has no switch, so it gets the URI of a store that is thrown away."""
    return OFF_SWITCHES | dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"), store)


def keep_trackers_off(settings: dict[str, str]) -> None:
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
