"""Running SavedModels and GraphDefs, and the file edits that only TensorFlow can make."""
