"""One file's syntax: parses it, walks it once into an outline, and names its expressions."""
