"""OpenVINO, which `tune` converts to on request."""
