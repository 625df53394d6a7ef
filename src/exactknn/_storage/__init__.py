"""The state of an index: snapshots, edits, maintenance and files."""
