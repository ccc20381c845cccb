"""Experiment trackers are off in a run, whatever the user's environment or program says."""

import json

from sandboxed import job_in, lay_out, output_of

from verifier.plan import Allowed

# Stand-ins that rank their settings as the real packages do: an argument, then a setter, then the environment.
WANDB = """
    import os

    def init(project=None, mode=None):
        return mode or os.environ.get("WANDB_MODE", "online")

    def login():
        return os.environ.get("WANDB_MODE", "online")
"""
MLFLOW = """
    import os, sys

    tracking, chosen = sys.modules[__name__], {}

    def set_tracking_uri(uri):
        chosen["tracking"] = uri

    def set_registry_uri(uri):
        chosen["registry"] = uri

    class MlflowClient:
        def __init__(self, tracking_uri=None, registry_uri=None):
            given = {"tracking": tracking_uri, "registry": registry_uri}
            self.uris = [given[kind] or chosen.get(kind) or os.getenv(f"MLFLOW_{kind.upper()}_URI") for kind in given]
"""
PROGRAM = """
    import json, os, mlflow, wandb

    modes, uris = [wandb.init(), wandb.init("p", mode="online")], mlflow.MlflowClient().uris
    os.environ["WANDB_MODE"] = "online"
    os.environ.update(MLFLOW_TRACKING_URI="theirs", MLFLOW_REGISTRY_URI="theirs", OTHER="theirs")
    modes += [wandb.login()]
    uris += mlflow.MlflowClient().uris + mlflow.MlflowClient("theirs", registry_uri="theirs").uris
    mlflow.set_tracking_uri("theirs")
    mlflow.set_registry_uri(uri="theirs")
    uris += mlflow.MlflowClient().uris
    print(json.dumps([modes, [*set(uris)], os.environ["OTHER"], os.environ.get("MLFLOW_RUN_ID")]))
"""


def test_wandb_is_disabled_and_mlflow_gets_a_store_that_is_thrown_away_even_with_the_network(tmp_path):
    lay_out(tmp_path, {"main.py": PROGRAM, "wandb.py": WANDB, "mlflow.py": MLFLOW})
    theirs = dict.fromkeys(["WANDB_MODE", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID"], "theirs")

    modes, [store], other, run_id = json.loads(
        output_of(job_in(tmp_path, False, allowed=Allowed(network=True), **theirs))
    )

    assert (modes, other, run_id) == (["disabled"] * 3, "theirs", None)
    assert store.startswith("file:///") and "/fixgraph-" in store
