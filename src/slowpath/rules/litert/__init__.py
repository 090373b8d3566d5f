"""Rules on ops that leave LiteRT's fast path."""
