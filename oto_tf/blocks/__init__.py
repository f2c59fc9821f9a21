"""The Keras layers that networks are built from. Users import them from `oto_tf.layers`."""
