"""What the GPU delegates refuse, why, and where each op then runs."""
