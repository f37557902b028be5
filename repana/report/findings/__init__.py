"""Statements that are computed from result tables, from the sentence under a figure to the report's summary."""
