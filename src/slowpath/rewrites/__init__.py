"""Edits that leave a model's outputs as they are. One rewrite a file."""
