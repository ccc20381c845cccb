"""Runs a program, finds its graph fault, and judges a patch by comparing runs. Internal: not a public API."""
