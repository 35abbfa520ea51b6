"""The rules: their ids, explanations and messages, and the ways to silence one."""
