"""PyTorch: a matrix product by its BLAS or by oneDNN, then topk."""

import functools

import torch
from torch.nn.functional import linear

from bench.implementations.base import Implementation, compute_squared_norms

# A tile of scores this small is reused by the allocator and stays in the last-level cache.
TILE_QUERIES, TILE_ROWS = 1024, 4096


class Torch(Implementation):
    package = "torch"

    def __init__(self, items, case):
        super().__init__(items, case)
        self.items = torch.from_numpy(self.normalize_if_cosine(items))
        self.bias = (
            torch.from_numpy(compute_squared_norms(items) / -2) if self.measure == "l2" else None
        )
        self.get_tiles = functools.lru_cache(maxsize=2)(self._split_into_tiles)

    def describe_kernel(self):
        library = "MKL" if torch.backends.mkl.is_available() else "BLAS"
        return f"{torch.backends.cpu.get_cpu_capability()}, {library} or oneDNN"

    def list_methods(self, case):
        # MKL uses its fastest kernels only on Intel CPUs; oneDNN uses them on all.
        has_onednn = torch.backends.mkldnn.is_available() and self.items.dtype == torch.float32
        return ["blas", "onednn"] if has_onednn and case.batch_size > 1 else ["blas"]

    def configure(self, method, threads):
        super().configure(method, threads)
        torch.set_num_threads(threads)

    def _split_into_tiles(self, tile_rows, method):
        convert = torch.Tensor.to_mkldnn if method == "onednn" else torch.Tensor.contiguous
        return [
            (
                start,
                convert(self.items[start : start + tile_rows]),
                None if self.bias is None else convert(self.bias[start : start + tile_rows]),
            )
            for start in range(0, len(self.items), tile_rows)
        ]

    def search(self, queries, k):
        # A probe and its batch use the same tile size, so that no timed call creates tiles.
        tile_rows, results = max(TILE_ROWS * (1 if len(queries) >= 128 else 64), 64 * k), []
        for block in torch.from_numpy(queries).split(TILE_QUERIES):
            block = block.to_mkldnn() if self.method == "onednn" else block
            scores, ids = [], []
            for start, items, bias in self.get_tiles(tile_rows, self.method):
                tile = linear(block, items, bias).to_dense()
                best = tile.topk(min(k, tile.shape[1]))
                scores.append(best.values)
                ids.append(best.indices + start)
            if len(ids) > 1:
                ids = [torch.cat(ids, 1).gather(1, torch.cat(scores, 1).topk(k).indices)]
            results.append(ids[0])
        return torch.cat(results).numpy()

    def close(self):
        self.get_tiles.cache_clear()
        del self.get_tiles, self.items
