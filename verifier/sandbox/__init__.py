"""Starts the user's command where it can do no harm, and ends all that it started.

This file imports nothing, since every run waits for the keeper, which has to load it.
"""
