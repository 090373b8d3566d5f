"""Profiles and logs, slowpath's own or taken elsewhere, read into time for each op."""
