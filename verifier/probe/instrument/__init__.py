"""Hooks into torch and the interpreter, and has the tools that all watchers share."""
