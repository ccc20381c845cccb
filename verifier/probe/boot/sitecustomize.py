"""Starts the probe in every Python process of a run. Only this folder is put on PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if folder != _here]
_package = os.path.join(os.path.dirname(_here), "__init__.py")
_load(importlib.util.spec_from_file_location("_fixgraph_probe", _package))
importlib.import_module("_fixgraph_probe.guard.install").start()
_projects = os.environ.pop("FIXGRAPH_SERVE", "")
_run = importlib.import_module("_fixgraph_probe.guard.warm").serve(_projects) if _projects else None
importlib.import_module("_fixgraph_probe.startup").start(_run)
# The environment's own sitecustomize, which this file hides, still has to run.
_load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
