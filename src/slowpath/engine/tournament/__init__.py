"""`tune`'s search over passes, settings and runtimes."""
