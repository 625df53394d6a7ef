"""Saves and loads the contents of an index, through a path or a binary file object."""

import functools
import itertools
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from exactknn._inputs.ids import as_new_ids
from exactknn._limits import MAX_ID, check_count
from exactknn._numeric.dtypes import DTYPE_NAMES, STORAGE_DTYPES
from exactknn._runtime.progress import scale_progress
from exactknn._runtime.threads import cap_threads, choose_threads
from exactknn._storage.atomic import replace_atomically, write_and_sync
from exactknn._storage.checksum import Checksum, hash_in_background, hash_in_parallel
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.file_header import ALIGNMENT, FileHeader, infer_row_number_ids, read_header
from exactknn._storage.snapshot import count_reserved_rows
from exactknn._storage.streams import PathOrFile, check_stream, is_path, read_into, write_all
from exactknn._types import Array, Ids, ProgressCallback

_READ_CHUNK_BYTES = 2**20  # Small enough to be still in the cache when it is hashed.
_MIN_PARALLEL_HASH_BYTES = 2**23  # A smaller file is read before a thread has started.


def _check_ids(ids: Ids, next_id: int, row_count: int, message_prefix: str) -> None:
    try:
        as_new_ids(ids, row_count)
        check_count(next_id, "next_id", int(ids.max(initial=-1)) + 1, MAX_ID + 1)
    except ValueError as error:
        raise ValueError(f"{message_prefix}: {error}") from error


def save_contents(
    target: PathOrFile, contents: Contents, progress_callback: ProgressCallback | None
) -> None:
    metric, ids, next_id, source, has_row_number_ids, derived_parts = contents
    assert ids is not None
    _check_ids(ids, next_id, source.row_count, "cannot save an index that would not load")
    header = FileHeader(
        metric,
        DTYPE_NAMES[source.vectors.dtype],
        source.row_count,
        source.dim,
        next_id,
        has_row_number_ids,
        Checksum().hexdigest(),  # A placeholder of the right length.
    )
    arrays = [VectorSource(ids[:, None]), source]
    for index, part in enumerate(derived_parts):
        header = header.append_derived_part(len(part))
        padding = np.zeros(header.get_padding_size(index), np.uint8)
        arrays += [VectorSource(padding[:, None]), VectorSource(part[:, None])]

    def write_data(write: Callable[[bytes], object], callback: ProgressCallback | None) -> str:
        """Passes all that follows the header to ``write``, and returns its checksum."""
        checksum, written_bytes = Checksum(), 0
        for chunk in itertools.chain.from_iterable(map(VectorSource.iter_chunks, arrays)):
            data = chunk.tobytes()  # A copy, as borrowed memory could change between its two uses.
            checksum.update(data)
            write(data)
            written_bytes += len(data)
            if callback:
                callback(written_bytes / header.data_size)
        return checksum.hexdigest()

    if is_path(target):
        with replace_atomically(target) as file:
            file.write(header.encode())
            checksum = write_data(functools.partial(write_and_sync, file), progress_callback)
            file.seek(0)
            file.write(header._replace(data_checksum=checksum).encode())
        return
    # A stream cannot seek back to its header, so a first pass only computes the checksum.
    write = functools.partial(write_all, check_stream(target, "write"))
    checksum = write_data(lambda data: None, scale_progress(progress_callback, 0, 0.25))
    write(header._replace(data_checksum=checksum).encode())
    if write_data(write, scale_progress(progress_callback, 0.25, 1)) != checksum:
        raise ValueError("the vectors that the index borrows changed while it was being saved")


def load_contents(
    origin: PathOrFile,
    use_mmap: bool,
    threads: int | None,
    progress_callback: ProgressCallback | None,
) -> Contents:
    """The checked contents: in a buffer for the index to keep, or as views of the mapped file."""
    threads = cap_threads(choose_threads(threads))
    if not is_path(origin):
        stream, name = check_stream(origin, "readinto"), "the file object"
        if use_mmap:
            raise ValueError("mmap=True needs a path, got a file object")
        return _read_data(
            stream, read_header(stream, name), name, False, threads, progress_callback
        )
    name = os.fsdecode(origin)
    if not stat.S_ISREG(os.stat(origin).st_mode):  # Before opening, which would block on a pipe.
        raise ValueError(f"{name} is not an exactknn index: it is not a regular file")
    with open(origin, "rb") as file:
        header = read_header(file, name)
        _check_file_size(file, header, name)
        return _read_data(file, header, name, use_mmap, threads, progress_callback)


def _check_file_size(file: BinaryIO, header: FileHeader, name: str) -> None:
    size, expected = os.fstat(file.fileno()).st_size, file.tell() + header.data_size
    if size != expected:
        problem = "truncated" if size < expected else "damaged"
        raise ValueError(f"{name} is {problem}: it has {size:,} bytes instead of {expected:,}")


def _iter_byte_chunks(array: Array) -> Iterator[memoryview]:
    data = array.reshape(-1).view(np.uint8).data
    starts = range(0, len(data), _READ_CHUNK_BYTES)
    return (data[start : start + _READ_CHUNK_BYTES] for start in starts)


def _allocate_derived_tensor(size: int, padding_size: int) -> Array:
    """Uninitialized bytes, of which those after the padding are aligned as they are in a file."""
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    return buffer[-(buffer.ctypes.data + padding_size) % ALIGNMENT :][:size]


def _read_data(
    file: BinaryIO,
    header: FileHeader,
    name: str,
    use_mmap: bool,
    threads: int,
    progress_callback: ProgressCallback | None,
) -> Contents:
    """Hashes the same memory that the index will use, so a concurrent overwrite is detected."""
    row_count, dim, dtype = header.row_count, header.dim, STORAGE_DTYPES[header.dtype]
    padding_sizes = list(map(header.get_padding_size, range(len(header.derived_sizes))))
    if use_mmap:
        start = file.tell()  # On Windows, mapping a file moves its position.
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = np.ndarray(header.data_size, np.uint8, mapping, start)
        ends = itertools.accumulate([8 * row_count, header.vector_bytes, *header.derived_sizes])
        id_bytes, vector_bytes, *derived, _ = np.split(data, list(ends))
        ids, source = (
            id_bytes.view(np.int64),
            VectorSource(vector_bytes.view(dtype).reshape(-1, dim)),
        )
    else:
        ids = np.empty(row_count, np.int64)
        buffer = np.empty((row_count + count_reserved_rows(row_count), dim), dtype)
        source = VectorSource(buffer[:row_count], buffer=buffer)
        derived = list(
            map(_allocate_derived_tensor, header.derived_sizes, padding_sizes, strict=True)
        )
    if use_mmap and not header.is_version_1:
        checksum = hash_in_parallel(data.data, threads, progress_callback)
    else:
        tensors = [ids, source.vectors, *derived]
        checksum = _read_and_hash(
            None if use_mmap else file, tensors, header, name, threads, progress_callback
        )
    if checksum != header.data_checksum:
        raise ValueError(f"{name} is damaged: its data does not match its checksum")
    _check_ids(ids, header.next_id, row_count, f"{name} is damaged")
    has_row_number_ids = header.has_row_number_ids
    if has_row_number_ids is None:
        has_row_number_ids = infer_row_number_ids(ids)
    parts = [tensor[size:] for tensor, size in zip(derived, padding_sizes, strict=True)]
    return Contents(header.metric, ids, header.next_id, source, has_row_number_ids, parts)


def _read_and_hash(
    file: BinaryIO | None,
    tensors: list[Array],
    header: FileHeader,
    name: str,
    threads: int,
    progress_callback: ProgressCallback | None,
) -> str:
    """Fills ``tensors`` from ``file``, or with None finds them mapped. Returns their checksum."""
    read_bytes, data_size = 0, header.data_size
    checksum = Checksum(data_size) if header.is_version_1 else Checksum()
    # Hashing a mapped file is what reads it, so there is nothing to overlap.
    is_parallel = threads > 1 and file is not None and data_size > _MIN_PARALLEL_HASH_BYTES
    with hash_in_background(checksum.update, is_parallel) as update_checksum:
        for chunk in itertools.chain.from_iterable(map(_iter_byte_chunks, tensors)):
            if file is not None and read_into(file, chunk) < len(chunk):
                raise ValueError(
                    f"{name} is truncated: it ends within its {data_size:,} bytes of data"
                )
            update_checksum(chunk)
            read_bytes += len(chunk)
            if progress_callback:
                progress_callback(read_bytes / data_size)
    return checksum.hexdigest()
