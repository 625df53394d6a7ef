// The exact float64 scores of (query, row) pairs, summed in the same order as in score_rows-inl.h.
#pragma once

#include "metrics/score_rows-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

template <class Formula, class Q, class T>
struct PairSums {
  RowAccumulators totals, query_squared_norms, item_squared_norms;

  template <bool kTail>
  EXACTKNN_INLINE void add(const Q* const* queries, const T* const* rows, size_t j, size_t dim) {
    constexpr Term kTerm = Formula::kSumsDifferences ? Term::kSquaredDifference : Term::kProduct;
#pragma GCC unroll 8
    for (size_t i = 0; i < kDoubleLanes; ++i) {
#pragma GCC unroll 4
      for (size_t v = 0; v < kSumVectors; ++v) {
        const F64 x = load_as_double_at<kTail>(rows[i], j + v * kDoubleLanes, dim);
        const F64 y = load_as_double_at<kTail>(queries[i], j + v * kDoubleLanes, dim);
        totals.lanes[i][v] = add_term<kTerm>(totals.lanes[i][v], x, y);
        if constexpr (Formula::kUsesNorms) {
          item_squared_norms.lanes[i][v] += x * x;
          query_squared_norms.lanes[i][v] += y * y;
        }
      }
    }
  }
};

template <class Formula, class Q, class T>
void score_pairs_typed(const Vectors& items, RowList list, const Vectors& queries,
                       const size_t* query_rows, double* signed_scores, float* scratch) {
  const size_t dim = items.dim, value_size = get_value_size(items.format);
  for (size_t first = 0; first < list.count; first += kDoubleLanes) {
    const Q* query_pointers[kDoubleLanes];
    const T* row_pointers[kDoubleLanes];
    for (size_t i = 0; i < kDoubleLanes; ++i) {
      const size_t offset = std::min(first + i, list.count - 1);
      query_pointers[i] = read_row<Q>(queries, query_rows[offset], scratch + 2 * i * pad_dim(dim));
      row_pointers[i] = read_row<T>(items, list.rows[offset], scratch + (2 * i + 1) * pad_dim(dim));
    }
    const RowPrefetcher<kDoubleLanes> prefetcher(items, list,
                                                 first + (dim < 128 ? 2 : 1) * kSumLanes);
    PairSums<Formula, Q, T> sums{};
    size_t j = 0;
    for (; j + kSumLanes <= dim; j += kSumLanes) {
      if (j * value_size % kCacheLine == 0)
        prefetcher.prefetch(j * value_size, PrefetchHint::kSoon);
      sums.template add<false>(query_pointers, row_pointers, j, dim);
    }
    prefetcher.prefetch(dim * value_size - 1, PrefetchHint::kSoon);
    if (j < dim) sums.template add<true>(query_pointers, row_pointers, j, dim);
    F64 min_score{}, squared_norms{};
    if constexpr (Formula::kUsesNorms) {
      squared_norms = sums.query_squared_norms.template reduce<kDoubleLanes>() *
                      sums.item_squared_norms.template reduce<kDoubleLanes>();
    }
    const F64 totals = sums.totals.template reduce<kDoubleLanes>();
    store(signed_scores + first, to_signed_scores<Formula>(totals, squared_norms, min_score));
  }
}

template <class Formula>
void score_pairs(const Vectors& items, RowList list, const Vectors& queries,
                 const size_t* query_rows, double* signed_scores, float* scratch) {
  const bool has_float64_items = items.format == Format::kFloat64;
  const auto kernel = queries.format == Format::kFloat64
                          ? (has_float64_items ? score_pairs_typed<Formula, double, double>
                                               : score_pairs_typed<Formula, double, float>)
                          : (has_float64_items ? score_pairs_typed<Formula, float, double>
                                               : score_pairs_typed<Formula, float, float>);
  kernel(items, list, queries, query_rows, signed_scores, scratch);
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
