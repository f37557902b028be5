"""The `predictions` study, in parts: the scores at the output, the lenses, and what changed from the reference."""
