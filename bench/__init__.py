"""Benchmarks of exactknn against other exact searches. Run ``python -m bench --help``."""
