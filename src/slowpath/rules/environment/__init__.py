"""Rules on the machine and on how the model is served."""
