"""A program that makes each mistake on purpose. It runs from a copy, so its imports are relative.

Each group of `results.GROUPS` is a module with a function `probes`. A probe may run in a new
process, so it relies on none before it.
"""
