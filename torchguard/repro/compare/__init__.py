"""Compares two traced runs: pairs their processes, aligns their steps, and finds the origin."""
