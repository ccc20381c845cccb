"""Repairs PyTorch programs whose autograd graph is misused, and runs them to confirm the repair."""

__version__ = "0.1.0"
__all__ = ["__version__"]
