"""`compare`, for models, switches, interpreters, logs and targets."""
