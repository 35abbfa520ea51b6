"""Types and facts that all of torchguard shares. Private, and free of torch and mypy."""
