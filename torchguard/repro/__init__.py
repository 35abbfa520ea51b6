"""Compares runs of a program. This file imports nothing."""
