"""What a model is called with."""
