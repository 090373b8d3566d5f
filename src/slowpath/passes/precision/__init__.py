"""Passes that change the type that a model computes in."""
