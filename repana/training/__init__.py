"""Training: the recipe, one training loop, the objectives, and their data."""
