"""Runs a command in a sandbox around the current folder, and prints its output and what was denied as JSON."""

import json
import os
import sys
from pathlib import Path

from verifier.plan import Allowed, Job
from verifier.run.runner import Runner
from verifier.sandbox.sandbox import Sandbox

overlay, allowed = json.loads(sys.argv[1])
job = Job(tuple(sys.argv[2:]), Path.cwd(), Path.cwd(), os.environ, 300, overlay, None, Allowed(**allowed))
with Sandbox(job) as sandbox, sandbox.stage({}) as stage:
    assert Runner(sandbox).unprobed(stage, job.timeout) == "" and sandbox.has_overlay == overlay, stage.output()
    print(json.dumps([stage.output(), [*map(str, sandbox.denials)]]))
