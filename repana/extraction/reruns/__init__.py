"""Run a live model again with altered inputs, or read its head."""
