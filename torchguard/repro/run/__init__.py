"""Runs a command for some steps without consequences: it is stopped, and its files are undone."""
