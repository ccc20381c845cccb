"""Importing this makes each backward pass over CPU tensors run on autograd's device thread, as one on a GPU does.

The engine hands a node to a device's thread if its gradient is on that device, and a backward pass that such a node
starts runs its CPU nodes on the same thread. So each pass is started from a node on a fake device.
"""

import atexit
import threading
import time

import torch
from torch.utils import backend_registration

ENGINE = torch.autograd.Variable._execution_engine


def _frameless(function):
    """On a GPU the engine is native code, so the probe must not take these frames for the program's."""
    function.__code__ = function.__code__.replace(co_filename="<frozen autograd engine>")
    return function


class _Backend(backend_registration._DummyBackendModule):
    def is_available(self):
        return False  # or optimizers and checkpoints would ask it for streams and generators


class _OnTheDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, _):
        return _fake_tensor()

    @staticmethod
    @_frameless
    def backward(ctx, _):
        ctx.result = ENGINE.run_backward(*ctx.arguments, **ctx.keywords)


def _fake_tensor():
    return torch._C._acc.create_empty_tensor((), torch.float32)


class _DeviceEngine:
    def __init__(self):
        # Made once, because a node for each pass would shift the numbers of the program's own nodes.
        with torch._C.DisableTorchFunction(), torch.enable_grad():
            self.root, self.gradient = _OnTheDevice.apply(torch.zeros((), requires_grad=True)), _fake_tensor()
            self.node = self.root.grad_fn
        self.one_at_a_time = threading.Lock()

    def __getattr__(self, name):
        return getattr(ENGINE, name)

    @_frameless
    def run_backward(self, *arguments, **keywords):
        if torch._C._current_autograd_node() is not None:  # a nested pass is on that thread already
            return ENGINE.run_backward(*arguments, **keywords)
        with self.one_at_a_time:
            self.node.arguments, self.node.keywords = arguments, keywords
            try:
                ENGINE.run_backward(
                    (self.root,), (self.gradient,), True, False, (), allow_unreachable=True, accumulate_grad=True
                )
                return self.node.result
            finally:
                vars(self.node).clear()  # or it would keep the graph alive


backend_registration._setup_privateuseone_for_python_backend("stand_in", _Backend())
torch.autograd.Variable._execution_engine = _DeviceEngine()
# The thread drops a pass's Python objects after the pass has returned. If Python is ending by then, it aborts.
atexit.register(time.sleep, 0.1)
