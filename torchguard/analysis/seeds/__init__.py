"""Static analysis of seed values: which calls take one, where it comes from, whether it varies."""
