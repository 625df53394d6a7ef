"""The implementation of ``exactknn.dask``: a scanner whose rows are shards on Dask workers."""
