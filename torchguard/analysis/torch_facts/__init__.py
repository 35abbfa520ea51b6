"""Tables of torch's names that only the static checks need. They work without torch installed."""
