"""The recipes, benchmarks and trials. They run from a checkout, and may use repana's internals."""
