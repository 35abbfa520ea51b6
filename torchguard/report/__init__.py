"""Judges and presents findings: merges a run's processes, applies baselines, and renders."""
