// The `Bounds` policy of the level screens; see tile-inl.h and levels-inl.h.
#pragma once

#include "screens/tile-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// Adds one level to the partial sums, and compacts the queries that stay active to the front of
// their list.
struct LevelBounds {
  const RowTerms& rows;  // Here a row's bias and a query's weight are their residual norms.
  const TaskThresholds thresholds;
  // If not null, every query starts from these instead of its partial sums.
  const float* initial_sums;
  float* partial_sums;
  uint16_t *query_list, *slots;  // The active queries, and their indices in `partial_sums`.
  uint32_t kept_count = 0;
  unsigned active_mask = 0;  // A bit for each query of the tile that stays active.

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t first, size_t row_offset,
                           const TileSums<F32, kQueries>& sums) {
    // A local copy, because the compiler must assume that storing a sum may change the members.
    const LevelBounds self = *this;
    const RowTerms& terms = rows;
    unsigned passing_queries = row_offset > 0 ? active_mask : 0;
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      const QueryTerms query = *queries.terms[q];
      float* query_sums = self.partial_sums + self.slots[first + q] * kBlockRows;
      const float* previous_sums = self.initial_sums ? self.initial_sums : query_sums;
      F32 upper_bounds[kTileVectors];
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) {
        const size_t offset = row_offset + v * kLanes;
        F32 sum = multiply_add(splat<F32>(query.error_coefficient), load<F32>(terms.error + offset),
                               load<F32>(previous_sums + offset));
        sum =
            multiply_add(sums[q][v] * load<F32>(terms.scale + offset), splat<F32>(query.step), sum);
        store(query_sums + offset, sum);
        upper_bounds[v] =
            multiply_add(splat<F32>(query.weight), load<F32>(terms.bias + offset), sum);
      }
      passing_queries |=
          unsigned{self.thresholds.any_passes(queries.indices[q], row_offset, upper_bounds)} << q;
    }
    active_mask = passing_queries;
    if (row_offset + kTileRows < kBlockRows) return;
    uint32_t end = self.kept_count;
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      self.query_list[end] = self.query_list[first + q], self.slots[end] = self.slots[first + q];
      end += passing_queries >> q & 1;
    }
    kept_count = end;
  }
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
