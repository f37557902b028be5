"""Prepare training data and batch it."""
