"""Converts to ONNX, and runs it in ONNX Runtime."""
