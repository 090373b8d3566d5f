"""This machine, and described ones."""
