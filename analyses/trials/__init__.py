"""Trials of whether intervals cover the true value, and whether a killed job resumes to the same result."""
