"""Rules on GPU kernels."""
