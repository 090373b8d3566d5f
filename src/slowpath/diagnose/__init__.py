"""From measurements, logs and predictions to findings."""
