"""The contents of an index as the state of a pickle. The keys are part of the stored format."""

from typing import Any

import numpy as np

from exactknn._numeric.dtypes import DTYPE_NAMES, STORAGE_DTYPES
from exactknn._numeric.metrics import get_metric
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.file_header import FORMAT_VERSION, check_version, infer_row_number_ids


def encode_state(contents: Contents) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "measure": contents.metric.measure,
        "ids": contents.ids,
        "next_id": contents.next_id,
        "has_row_number_ids": contents.has_row_number_ids,
        "dtype": DTYPE_NAMES[contents.source.vectors.dtype],
        "vectors": contents.source.take(slice(None)).view(np.uint8),
    }


def decode_state(state: dict[str, Any]) -> Contents:
    check_version(state["version"], "this pickle")
    ids, is_version_1 = state["ids"], state["version"] == 1
    return Contents(
        get_metric(state["measure"]),
        ids,
        state["next_id"],
        VectorSource(state["vectors"].view(STORAGE_DTYPES[state["dtype"]])),
        infer_row_number_ids(ids) if is_version_1 else state["has_row_number_ids"],
    )
