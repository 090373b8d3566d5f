"""Keras models and tf.functions: loading, tracing, copying and training them."""
