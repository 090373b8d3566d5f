"""The steps of `tune`."""
