"""What a command found and did, and one file for each format in which that is printed."""
