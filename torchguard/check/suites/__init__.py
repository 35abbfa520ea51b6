"""Finds writes that fail because another test in the suite calls ``disable_global_flags()``."""
