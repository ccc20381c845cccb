"""The `%fixgraph` magic. `magic.py` and `session.py` run in the user's kernel, and the rest in a process of its own."""
