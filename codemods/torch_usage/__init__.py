"""Recognises PyTorch's constructs in the source: backward calls, layers and optimizers."""
