"""Quantized linear layers, for training and for packed inference."""
