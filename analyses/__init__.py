"""Experiments, benchmarks and statistical trials. They run from a checkout, and may use repana's internals."""
