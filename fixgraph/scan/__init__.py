"""Scans the user's files for faults without running them."""
