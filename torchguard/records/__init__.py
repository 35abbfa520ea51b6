"""Reads what the guard recorded: finds a run, and follows each of its processes."""
