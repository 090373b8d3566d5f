"""Findings from logs and captures that were taken elsewhere."""
