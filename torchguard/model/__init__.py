"""The facts that every surface shares. Private, and free of torch and mypy."""
