"""Arguments into calls. No decisions."""
