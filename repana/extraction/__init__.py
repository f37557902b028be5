"""Run a model with hooks attached, and stream its states into a store."""
