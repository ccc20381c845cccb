class CannotRun(Exception):
    """The verifier could not do its job. The message is for the user."""
