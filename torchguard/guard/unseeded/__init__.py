"""`unseeded-generator`. RNG states show the draws; the syntax tree shows where the numbers go."""
