"""The mypy plugin: runs the checks of `torchguard.analysis` inside mypy. Private."""
