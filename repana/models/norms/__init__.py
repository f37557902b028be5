"""Normalization variants, and conversion of a trained model to them."""
