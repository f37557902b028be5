"""Generate translations and score them."""
