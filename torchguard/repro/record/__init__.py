"""Records what a run computes, so that two runs can be compared. This file imports no torch."""
