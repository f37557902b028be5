"""Readers for tables: delimited text, spreadsheets, Parquet and JSON."""
