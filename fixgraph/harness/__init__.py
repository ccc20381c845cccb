"""Trains the modules that no command reaches, each in a program written for it."""
