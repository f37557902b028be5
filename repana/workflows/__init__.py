"""Whole jobs: plan a run, resume it, record it."""
