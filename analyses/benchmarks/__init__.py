"""Benchmarks that time repana against other implementations, and check that the results agree."""
