"""Reads the files that torchguard keeps: the records of a run's processes, and baselines."""
