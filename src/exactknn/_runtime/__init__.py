"""The process around the index: the system, threads, fork, float mode, imports and progress."""
