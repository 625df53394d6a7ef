"""The implementation of ``exactknn.sklearn``."""
