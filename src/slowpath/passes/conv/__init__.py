"""Passes that write a convolution in a faster form."""
