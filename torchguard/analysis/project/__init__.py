"""What modules know of each other: a summary of each, and questions across them."""
