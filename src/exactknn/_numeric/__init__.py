"""Array-level building blocks: metrics, storage dtypes, sorting and merging of results."""
