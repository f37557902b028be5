"""Dependency trees, and the structural probe that predicts them."""
