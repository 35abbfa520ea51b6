"""The static half: torchguard's rules as a mypy plugin. Private to torchguard."""
