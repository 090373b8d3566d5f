"""Running, profiling and calibrating .tflite files."""
