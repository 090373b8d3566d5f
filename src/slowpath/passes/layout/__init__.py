"""Passes that change the order of axes."""
