"""Passes that merge several ops into fewer."""
