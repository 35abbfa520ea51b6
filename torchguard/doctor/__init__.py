"""`torchguard doctor`: runs the `probes` package as a guarded program, and gathers its results."""
