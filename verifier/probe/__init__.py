"""Lives inside the user's process and records the trace.

It is loaded by path, as `_fixgraph_probe`, into Python 3.9 or later with no fixgraph installed. So it
imports only the standard library, the user's torch and, relatively, itself.
"""
