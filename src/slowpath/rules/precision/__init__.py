"""Rules on the type that a model computes in."""
