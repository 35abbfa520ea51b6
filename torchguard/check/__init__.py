"""`torchguard check`: finds source files, runs the static checks on them, and applies ``--fix``."""
