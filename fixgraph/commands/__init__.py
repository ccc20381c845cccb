"""One file for each command, named as it is typed. Each goes from the options to a report."""
