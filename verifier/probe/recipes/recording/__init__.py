"""Runs the project's own examples, and notes how they build and call its modules and functions."""
