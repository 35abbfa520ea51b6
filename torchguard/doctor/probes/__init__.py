"""The doctor's self-tests ("probes"). They run from a copy, so their imports are relative.

Each group of `results.GROUPS` is a module with a function `probes`. A probe may run in a new
process, so it relies on none before it.
"""
