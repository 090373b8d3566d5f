"""Rules on a Keras model's layers."""
