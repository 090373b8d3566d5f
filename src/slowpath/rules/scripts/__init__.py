"""Rules on how a script calls its model."""
