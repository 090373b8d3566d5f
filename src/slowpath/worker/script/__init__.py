"""Watching a user's script as it runs."""
