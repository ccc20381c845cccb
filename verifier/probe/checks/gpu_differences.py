"""Notices where a run on the CPU cannot speak for one on a GPU."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..instrument.frames import stack
from ..instrument.graph import node_of
from ..instrument.log import Log
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..schema.events import UnlikeAGpu
from . import WatcherContext

KEY = "fixgraph: no double backward on a GPU"
RNNS = {"gru", "lstm", "rnn_relu", "rnn_tanh"}


def watcher(context: WatcherContext) -> Watcher | None:
    return None if context.settings.plan.mode.compiling else GpuDifferences(context.log)


def _fused_kernel(operation: Operation) -> str:
    """The kind of kernel that a GPU would use here, if it has no double backward."""
    if operation.name in RNNS:
        return "rnn" * torch._C._get_cudnn_enabled()
    if operation.name == "scaled_dot_product_attention":
        can_fuse = operation.inputs[0].dim() == 4
    elif operation.name == "multi_head_attention_forward":
        can_fuse = not operation.kwargs.get("need_weights", True)
    else:
        return ""
    is_enabled = torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled()
    return "attention" * (can_fuse and is_enabled and operation.inputs[0].dtype != torch.float64)


class GpuDifferences(Watcher):
    def __init__(self, log: Log) -> None:
        self.log = log

    def attach(self) -> None:
        """Without a GPU, autocast forgets that it was enabled. A decorator may never be entered."""
        autocast: Any = torch.autocast
        initialize, enter = autocast.__init__, autocast.__enter__

        @functools.wraps(initialize)
        def built(
            context: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any
        ) -> None:
            initialize(context, device_type, dtype, enabled, *rest, **more)
            context.fixgraph_needs_a_gpu = device_type == "cuda" and enabled

        @functools.wraps(enter)
        def entered(context: Any) -> Any:
            if getattr(context, "fixgraph_needs_a_gpu", False) and (place := stack()[:1]):
                self.log.write_if_new(UnlikeAGpu("autocast", place), place)
            return enter(context)

        autocast.__init__, autocast.__enter__ = built, entered

    def after(self, operation: Operation) -> None:
        if operation.built_at and (kind := _fused_kernel(operation)):
            for node in filter(None, map(node_of, operation.outputs)):
                node.metadata[KEY] = kind, operation.built_at[:1]

    def before_backward(self, backward: BackwardCall) -> None:
        for node in backward.nodes if backward.event.creates_graph else ():
            if found := node.metadata.get(KEY):
                self.log.write_if_new(event := UnlikeAGpu(found[0], found[1], backward.event.stack[:1]), event)
