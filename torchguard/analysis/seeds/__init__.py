"""What is known of a seed: where it goes, what it is made of, and whether it varies."""
