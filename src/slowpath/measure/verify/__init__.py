"""Whether two models give the same outputs."""
