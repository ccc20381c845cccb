"""The sandbox's side inside the user's process: the warm start, and what keeps the user's files from harm."""
