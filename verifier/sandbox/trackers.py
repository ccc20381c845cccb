"""Switches experiment trackers off through their own settings."""

from pathlib import Path

SETTINGS = {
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


def switched_off(scratch: Path) -> dict[str, str]:
    """MLflow has no switch, so it gets a store that is thrown away."""
    return SETTINGS | dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"), (scratch / "mlruns").as_uri())
