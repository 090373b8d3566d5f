"""What rules share. Nothing here is a rule."""
