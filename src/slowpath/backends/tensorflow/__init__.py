"""TensorFlow: SavedModels, GraphDefs and Keras models."""
