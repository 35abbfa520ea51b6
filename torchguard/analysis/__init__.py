"""The static analysis behind `torchguard check` and the mypy plugin. It never imports torch."""
