"""The static engine that `check` and the mypy plugin share: tree, project, state, then checks."""
