"""In the user's process, for `parity`: computes in float64, and keeps sketches of the results."""
