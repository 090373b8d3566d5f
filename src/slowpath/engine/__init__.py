"""Trying passes: making, verifying, timing, deciding and exporting."""
