"""A read-only view of a model that all formats share, and what can be worked out from it."""
