"""`torchguard parity`: whether two programs do the same arithmetic, judged from their sketches."""
