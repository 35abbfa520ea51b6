"""The lease: a file that torchguard keeps touching for as long as a command may run.

Processes that are not its descendants, and may be on other machines, learn from it when to end.
"""

LEASE_VARIABLE = "TORCHGUARD_LEASE"
LEASE_TIME = 20.0
"""Seconds after which one that is no longer touched has run out."""
