"""Follows a differing value back through the close watches of two runs."""
