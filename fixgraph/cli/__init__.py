"""The command line: reads the flags, asks the user, and prints the report."""
