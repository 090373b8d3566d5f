"""Ops that a delegate refuses, written with ops that it takes."""
