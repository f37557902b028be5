"""Experiments and benchmarks on repana's public API. They run from a checkout."""
