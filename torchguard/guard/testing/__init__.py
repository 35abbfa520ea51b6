"""The guard under pytest: writes go through, and what a test leaves changed is reported."""
