"""Descriptions of model options that can be parsed and checked without importing torch."""
