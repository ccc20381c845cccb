"""Runs the user's command under the probe, and reads the trace."""
