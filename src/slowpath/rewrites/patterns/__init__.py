"""The patterns that `streamline` looks for in LiteRT files. One kind a file."""
