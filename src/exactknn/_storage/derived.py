"""The derived section of a file: the layout and codes of an optimized index.

To Python it is a few opaque arrays of bytes, its *parts*. The backend defines their format and its
version, and derives the codes again if it does not know them.
"""

from exactknn._backends.protocol import Codes, Layout
from exactknn._errors import emit_warning
from exactknn._runtime.progress import scale_progress
from exactknn._storage.contents import Contents
from exactknn._storage.row_table import RowTable
from exactknn._storage.snapshot import IndexConfig, Snapshot, attach_layout, build_buffers
from exactknn._types import Array, ProgressCallback

# Where a save builds a layout, the fractions of its time at which the copy and the layout are done.
_COPY_PROGRESS, _LAYOUT_PROGRESS = 0.1, 0.75


def collect_file_contents(
    snapshot: Snapshot, progress_callback: ProgressCallback | None
) -> tuple[Contents, ProgressCallback | None]:
    """The contents with their derived parts, and the callback for the rest of the save.

    Without a layout there are no parts: encoding plain codes costs about as much as reading them.
    """
    contents = snapshot.get_contents()
    if snapshot.layout is not None and snapshot.row_table.removal_count:
        # The layout refers to removed rows, and the file holds only the live ones, renumbered.
        try:
            snapshot = _optimize_copy(snapshot, contents, progress_callback)
        except MemoryError:  # The items matter more than the speed after loading them.
            return contents, progress_callback
        contents = contents._replace(source=snapshot.get_live_vectors())
        progress_callback = scale_progress(progress_callback, _LAYOUT_PROGRESS, 1)
    if snapshot.layout is not None:
        parts = snapshot.layout.serialize(snapshot.codes, snapshot.row_table.row_count)
        contents = contents._replace(derived_parts=parts)
    return contents, progress_callback


def _optimize_copy(
    old: Snapshot, contents: Contents, progress_callback: ProgressCallback | None
) -> Snapshot:
    """A snapshot of the rows of ``contents`` in their order, with a layout if profitable."""
    config, source = old.config, contents.source
    callback = scale_progress(progress_callback, 0, _COPY_PROGRESS)
    vectors, codes = build_buffers(config, [source], 0, callback)
    snapshot = Snapshot(config, vectors, codes, RowTable.create(source.row_count, contents.ids))
    callback = scale_progress(progress_callback, _COPY_PROGRESS, _LAYOUT_PROGRESS)
    layout = snapshot.scanner.build_layout(config.threads, callback, old.layout, source.rows)
    return snapshot if layout is None else attach_layout(snapshot, layout)


def restore_buffers(config: IndexConfig, contents: Contents) -> tuple[Array, Codes, Layout] | None:
    """The vector buffer, codes and layout of a loaded file. None if they have to be derived."""
    if not contents.derived_parts:
        return None
    source = contents.source
    buffer = source.vectors if source.buffer is None else source.buffer
    try:
        restored = config.backend.deserialize(
            contents.derived_parts,
            source.vectors,
            config.metric.measure,
            len(buffer),
            config.threads,
        )
    except ValueError as error:  # The checksum matched, so the items are as they were saved.
        emit_warning(f"the saved layout is invalid, and is ignored: {error}")
        return None
    return None if restored is None else (buffer, *restored)
