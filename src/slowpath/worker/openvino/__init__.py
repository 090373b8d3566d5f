"""Converts to OpenVINO's IR, and runs it."""
