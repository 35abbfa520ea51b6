"""Which tests run in one process, and what a freeze among them breaks."""
