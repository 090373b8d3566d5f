"""Results into terminal text. No decisions."""
