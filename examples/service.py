"""A small search service that loses no acknowledged edit, with any number of workers.

pip install fastapi uvicorn
COLLECTION=docs.db uvicorn --app-dir examples service:app --workers 2
"""

import os
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from exactknn import Collection, Hit


@asynccontextmanager
async def lifespan(app: FastAPI):
    with Collection(os.environ.get("COLLECTION", "docs.db"), "cosine") as app.state.docs:
        yield


app = FastAPI(lifespan=lifespan)


class VectorRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")  # Reject a misspelt filter instead of ignoring it.
    vector: list[float]

    def get_validated_vector(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            vector = np.array(self.vector, np.float32)
        if not vector.any():
            raise ValueError("vector must not be all zeros in float32, or it has no cosine")
        return vector


class Item(VectorRequest):
    metadata: dict[str, Any] = {}


class Query(VectorRequest):
    k: int = Field(10, ge=0, le=1000)
    where: dict[str, Any] | None = None
    distinct: str | None = None


@app.exception_handler(ValueError)
def handle_invalid_input(request: Request, error: ValueError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, status_code=422)


# Plain `def` endpoints run on FastAPI's threads, and a search releases the GIL.
@app.post("/search")
def search(query: Query) -> list[Hit]:
    docs = app.state.docs
    return docs.search(
        query.get_validated_vector(), query.k, where=query.where, distinct=query.distinct
    )


@app.put("/items/{key:path}", status_code=204)
def upsert(key: str, item: Item) -> None:
    app.state.docs.upsert(key, item.get_validated_vector(), item.metadata)


@app.delete("/items/{key:path}", status_code=204)
def delete(key: str) -> None:
    app.state.docs.remove(key, missing_ok=True)
