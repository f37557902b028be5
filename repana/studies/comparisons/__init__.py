"""Studies that compare several models."""
