"""Runs a notebook's script as "Restart and Run All" would, without Jupyter and without its shell lines."""
