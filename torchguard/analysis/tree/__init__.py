"""One file's syntax: parses it with mypy, walks it once into an outline, and resolves its names."""
