"""Similarities of two views of the same rows, besides PWCCA."""
