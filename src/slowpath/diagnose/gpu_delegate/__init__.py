"""Whether the GPU delegate takes a model, and what it then computes."""
