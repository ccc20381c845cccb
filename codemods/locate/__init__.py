"""Finds in the source the statements that a run has recorded."""
