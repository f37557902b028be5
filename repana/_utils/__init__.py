"""Helpers that every package uses: errors, files, progress bars and workers."""
