"""Runs a command to a trace, a trace to a fault, and traces to a verdict. Internal: not a public API."""
