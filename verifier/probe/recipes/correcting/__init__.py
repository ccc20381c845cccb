"""Turns a failed attempt into the next guesses, by its error and by the code that raised it."""
