"""Runs inside the user's process and records the trace.

It is loaded by path, as `_fixgraph_probe`, into Python 3.9 or later with no fixgraph installed. So it
imports only the standard library, the user's torch and, relatively, itself.

`startup.py` waits for the import of torch, and `assembly.py` then attaches the watchers that the plan asks for.
"""
