"""Keeps torch's kernels as deterministic as they can be, whatever the program sets."""

from __future__ import annotations

import os
import warnings
from typing import Any

import torch

from ..instrument import graph
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..record.outputs import Outputs, as_number
from ..schema.events import KernelSettingsOverridden

C: Any = torch._C
# Of a float32 product. torch refuses to name one that was set for a single backend.
SIGNIFICANT_BITS = {"highest": 24, "high": 11, "medium": 8}
DEFAULT_BITS = {"matmul": SIGNIFICANT_BITS["highest"], "convolution": SIGNIFICANT_BITS["high"]}
WARNINGS = r".*(does not have a deterministic implementation|defaults to a non-deterministic algorithm)"


def _settings() -> tuple[object, ...] | None:
    """None if the program has set TF32 for a single backend."""
    try:
        return (
            C._get_deterministic_algorithms(),
            C._get_cudnn_deterministic(),
            C._get_cudnn_benchmark(),
            C._get_cudnn_allow_tf32(),
            C._get_float32_matmul_precision(),
        )
    except RuntimeError:
        return None


def _impose() -> None:
    if not C._get_deterministic_algorithms():  # a program that is strict about it stays so
        C._set_deterministic_algorithms(True, warn_only=True)
    C._set_cudnn_deterministic(True)
    C._set_cudnn_benchmark(False)
    # TF32 is repeatable, but turns a difference in the last bit into one of 1e-3.
    for backend in ("generic", "cuda") if hasattr(C, "_set_fp32_precision_setter") else ():
        C._set_fp32_precision_setter(backend, "all", "none")
    C._set_cudnn_allow_tf32(False)
    C._set_float32_matmul_precision("highest")


class DeterministicKernels(Watcher):
    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.bits = dict(DEFAULT_BITS)  # as the program has asked
        self.logged_bits: dict[str, int] = {}

    def attach(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        warnings.filterwarnings("ignore", WARNINGS)
        if hasattr(C, "_set_deterministic_fill_uninitialized_memory"):  # or `torch.empty` would give NaN
            C._set_deterministic_fill_uninitialized_memory(False)
        if hasattr(C, "_set_sdp_use_cudnn"):  # the one attention kernel with no deterministic backward
            C._set_sdp_use_cudnn(False)
        _impose()
        self.imposed = _settings()
        # To switch TF32 off changes nothing that could be read back, since it is off already.
        vars(type(torch.backends.cudnn))["allow_tf32"].setter = self._allow_tf32_in_convolutions

    def _allow_tf32_in_convolutions(self, is_allowed: bool) -> None:
        C._set_cudnn_allow_tf32(is_allowed)
        self.bits["convolution"] = SIGNIFICANT_BITS["high" if is_allowed else "highest"]

    def before(self, operation: Operation) -> None:
        if (settings := _settings()) != self.imposed:
            asked = SIGNIFICANT_BITS[str(settings[-1]) if settings else "high"]
            self.bits["matmul"] = min(self.bits["matmul"], asked)
            self.outputs.log.write_if_new(KernelSettingsOverridden())
            _impose()

    def before_backward(self, backward: BackwardCall) -> None:
        """Fused attention is deterministic only in strict mode, in which other kernels would raise an error."""
        for node in backward.nodes if C._get_deterministic_algorithms_warn_only() else ():
            if graph.name_of(node).startswith("ScaledDotProduct"):
                node.register_prehook(lambda _: C._set_deterministic_algorithms(True, warn_only=False))
                node.register_hook(lambda *_: C._set_deterministic_algorithms(True, warn_only=True))

    def step_ended(self) -> None:
        """A patch that lowers the precision would otherwise go unnoticed."""
        if self.logged_bits != self.bits and self.outputs.progress.recording:
            self.logged_bits = dict(self.bits)
            for kernel, bits in self.bits.items():
                self.outputs.write("state", f"bits of a float32 {kernel}", [as_number(bits)])
