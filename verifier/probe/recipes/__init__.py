"""Finds out by trying how a module is built and called. It runs in the sandbox, with the probe off.

fixgraph itself imports `protocol`, `recipe` and `script`, which therefore do without torch.
"""
