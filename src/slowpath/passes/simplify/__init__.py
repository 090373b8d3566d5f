"""Work that the outputs do not need."""
