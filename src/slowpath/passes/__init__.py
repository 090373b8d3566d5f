"""Everything that makes a model out of another: rewrites, casts, conversions and quantization."""
