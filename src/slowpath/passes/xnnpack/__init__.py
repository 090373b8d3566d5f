"""Ops that XNNPACK refuses, written with ops that it takes."""
