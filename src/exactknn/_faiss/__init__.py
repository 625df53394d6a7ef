"""The implementation of ``exactknn.faiss``."""
