"""Run a loaded model again with altered inputs, or read its head."""
