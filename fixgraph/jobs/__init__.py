"""Decides what is run, and starts it in the sandbox."""
