"""SavedModels and frozen GraphDefs, read and edited without importing TensorFlow."""
