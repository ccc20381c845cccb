"""One file for each way to tell a report."""
