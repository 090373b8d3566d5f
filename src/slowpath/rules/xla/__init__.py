"""Rules on XLA."""
