"""Keras models: .keras and .h5 files, and live ones. They are edited as configuration and arrays."""
