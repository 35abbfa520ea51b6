"""The close watch: records which line and which operation computed what from what."""
