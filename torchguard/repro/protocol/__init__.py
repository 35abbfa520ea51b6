"""What torchguard and the traced processes tell each other: the plan, the traces and the lease."""
