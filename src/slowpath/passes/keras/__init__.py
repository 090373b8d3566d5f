"""Passes that swap the layers of a Keras model."""
