"""ONNX Runtime, which `tune` converts to on request."""
