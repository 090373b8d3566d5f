"""Passes on what only a TensorFlow graph has: variables, XLA and debug ops."""
