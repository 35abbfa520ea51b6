"""`torchguard doctor`: a self-test that makes mistakes on purpose, to see the guard catch them."""
