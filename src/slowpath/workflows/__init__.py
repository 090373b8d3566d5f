"""The verbs, and their steps."""
