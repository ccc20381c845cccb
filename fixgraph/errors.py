class FixgraphError(Exception):
    """Bad usage, or a job that cannot be done. The message is for the user, and the exit code is 2."""
