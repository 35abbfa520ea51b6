"""The rules: their ids, their texts, and the ways to waive one."""
