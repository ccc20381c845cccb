"""Finds in the source the modules and functions that a harness could train, and how they are built."""
