"""Turning windows of imagery into training examples, a module for each codec. Workers run this without Keras."""
