"""The run-time guard: hooks, then who did it, then the policy, then the record. Private."""
