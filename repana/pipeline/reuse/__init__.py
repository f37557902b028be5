"""Decide what an earlier call left that can be reused, and what may be deleted."""
