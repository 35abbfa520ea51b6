"""Runs a traced command for some steps, and ends it so that it gets to do nothing more."""
