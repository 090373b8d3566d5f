"""Latency, and verdicts on it."""
