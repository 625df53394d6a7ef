"""`Collection`: a SQLite database holds the items, and each process searches a replica of them.

Each line uses only the lines below it::

    collection                      the public class
    synchronizer, hits              keeping the replica current; converting search results
    replica, database               items and index in memory; locks, retries and timeouts
    where, file, locks              filters; one attempt to read or write; thread locks
    columns, recovery               filterable fields; leftover journals
    reading, writing                the SQL that reads and writes items
    schema, connection, signature   the format; SQLite connections; change detection
    inputs, metadata, results, errors
"""

from exactknn._collection.collection import Collection
from exactknn._collection.results import Hit, Item

__all__ = ["Collection", "Hit", "Item"]
