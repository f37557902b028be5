"""One training loop, and the objectives that plug into it."""
