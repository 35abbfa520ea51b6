"""Where the guard attaches to torch. Hooks decode a call and leave the verdict to a judge."""
