"""Runs the original with each meaning, and finds the one that a patched run equals."""
