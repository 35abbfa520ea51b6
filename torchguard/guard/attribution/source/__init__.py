"""Reads the source of running code, to see what it is going to do."""
