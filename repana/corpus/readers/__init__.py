"""Readers for each file format, and the detection of a file's format."""
