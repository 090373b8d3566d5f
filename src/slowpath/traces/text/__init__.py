"""Readers of pasted text, one a format. Each sees the text a block at a time and keeps only totals."""
