"""Diagnostics of a corpus or a live model that need no store."""
