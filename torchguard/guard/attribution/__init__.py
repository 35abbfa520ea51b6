"""Finds the calling line of a hook, and what is open around it. Part of it loads before torch."""
