"""Says which process of the job this is."""

from __future__ import annotations

import os
import time

import torch

from .log import Log


def rank_and_count() -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), 1


def describe_process(log: Log) -> None:
    if ("process", None) not in log.said:
        facts = {"torch": torch.__version__, "gpu_present": torch.cuda.is_available(), "since": time.time()}
        log.write_if_new(None, "process", rank=rank_and_count()[0], **facts)
