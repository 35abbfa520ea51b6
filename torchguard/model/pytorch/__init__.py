"""Facts about torch as plain data: its global settings, and the functions that change them."""
