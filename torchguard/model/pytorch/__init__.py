"""Facts about torch, as data: its switches, names and layers."""
