"""`unseeded-generator`. States tell what was drawn from, and the source where the numbers go."""
