"""Builds reports of findings: merges a run's processes, applies baselines, and renders them."""
