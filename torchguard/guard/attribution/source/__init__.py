"""Reads the source and bytecode around a calling line."""
