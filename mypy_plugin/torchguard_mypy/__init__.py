"""Only what needs a run of mypy: the plugin around `torchguard.analysis`. Private."""
