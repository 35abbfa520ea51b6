"""Turns records into findings, and findings into text: runs -> process -> merging -> formats."""
