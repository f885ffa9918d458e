"""Benchmarks that run the `rtvm` command or the Python package."""
