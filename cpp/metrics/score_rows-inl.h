// The exact float64 scores of some queries against a list of rows.
//
// Every sum has one fixed order: term j is added to accumulator j % 8, and the eight accumulators
// are then added pairwise. At any vector width, scoring kDoubleLanes rows at once takes eight
// registers. That hides the latency of the additions, and one transposing reduction finishes all of
// those rows.
#pragma once

#include <type_traits>

#include "simd/lanes-inl.h"
#include "simd/rows-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline constexpr size_t kShortRowBytes = 8 * kCacheLine;
inline constexpr size_t kSumLanes = 8;
inline constexpr size_t kSumVectors = kSumLanes / kDoubleLanes;

struct RowAccumulators {
  F64 lanes[kDoubleLanes][kSumVectors];

  // Lane i of the result is the total of row i % kRows.
  template <size_t kRows>
  EXACTKNN_INLINE F64 reduce() {
    F64 rows[kDoubleLanes];
#pragma GCC unroll 8
    for (size_t i = 0; i < kDoubleLanes; ++i) {
      const F64* row = lanes[i % kRows];
      if constexpr (kSumVectors == 4) rows[i] = (row[0] + row[2]) + (row[1] + row[3]);
      if constexpr (kSumVectors == 2) rows[i] = row[0] + row[1];
      if constexpr (kSumVectors == 1) rows[i] = row[0];
    }
    return fold<kDoubleLanes / 2>(rows);
  }

  template <size_t kHalf>
  static EXACTKNN_INLINE F64 fold(F64* rows) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kHalf; ++i) {
      rows[i] = zip<0>(rows[i], rows[i + kHalf]) + zip<1>(rows[i], rows[i + kHalf]);
    }
    if constexpr (kHalf > 1) return fold<kHalf / 2>(rows);
    return rows[0];
  }
};

// The term of a sum. The product of two float32 values is exact in float64, so kExactProduct can
// use a fused multiply-add and still give the same bits.
enum class Term { kSquaredDifference, kProduct, kExactProduct };

template <Term kTerm>
EXACTKNN_INLINE F64 add_term(F64 sum, F64 x, F64 y) {
  if constexpr (kTerm == Term::kExactProduct) return multiply_add(x, y, sum);
  if constexpr (kTerm == Term::kProduct) return sum + x * y;
  // The same bits as y - x, but on a multiplier port, because the adders are already saturated.
  const F64 difference = multiply_add(x, splat<F64>(-1.0), y);
  return sum + difference * difference;
}

// Sums kRows rows against each of kQueries queries, and with kWithNorms also against themselves.
template <class T, Term kTerm, size_t kQueries, bool kWithNorms, size_t kRows = kDoubleLanes>
struct RowSums {
  static constexpr Term kNormTerm = std::is_same_v<T, float> ? Term::kExactProduct : Term::kProduct;
  RowAccumulators sums[kQueries + kWithNorms];

  template <bool kTail, size_t kFirst, size_t kEnd>
  EXACTKNN_INLINE void add(const T* const* rows, const double* queries, size_t j, size_t dim) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kSumVectors; ++v) {
      const size_t offset = j + v * kDoubleLanes;
#pragma GCC unroll 8
      for (size_t i = kFirst; i < kEnd; ++i) {
        const F64 x = load_as_double_at<kTail>(rows[i], offset, dim);
        if constexpr (kWithNorms)
          sums[kQueries].lanes[i][v] = add_term<kNormTerm>(sums[kQueries].lanes[i][v], x, x);
#pragma GCC unroll 2
        for (size_t q = 0; q != kQueries; ++q) {
          const F64 y = load<F64>(queries + q * pad_dim(dim) + offset);
          sums[q].lanes[i][v] = add_term<kTerm>(sums[q].lanes[i][v], x, y);
        }
      }
    }
  }

  // Sums the rows [kFirst, kEnd). If `prefetcher` is not null, this prefetches further along them,
  // and then the next rows, whose stored values have `value_size` bytes. Rows that were converted
  // to float32 are already in the cache, so then it prefetches only the next rows.
  template <size_t kFirst, size_t kEnd>
  EXACTKNN_INLINE void add_rows(const T* const* rows, const double* queries, size_t dim,
                                const RowPrefetcher<kDoubleLanes>* prefetcher, size_t value_size) {
    constexpr size_t kPrefetchEnd = kEnd == kRows ? kDoubleLanes : kEnd;
    size_t j = 0;
    // Far enough to hide the memory latency, and near enough to fit in L1.
    constexpr size_t kPrefetchDistance = 768 / sizeof(T);
    for (; prefetcher && value_size == sizeof(T) && j + kPrefetchDistance < dim; j += kSumLanes) {
#pragma GCC unroll 8
      for (size_t i = kFirst; i < kEnd; ++i)
        if (j * sizeof(T) % kCacheLine == 0)
          prefetch_line(rows[i] + j + kPrefetchDistance, PrefetchHint::kSoon);
      add<false, kFirst, kEnd>(rows, queries, j, dim);
    }
    size_t prefetched_bytes = 0;
    for (; prefetcher && j + kSumLanes <= dim;
         j += kSumLanes, prefetched_bytes += kSumLanes * value_size) {
      if (prefetched_bytes % kCacheLine == 0)
        prefetcher->prefetch<kFirst, kPrefetchEnd>(prefetched_bytes, PrefetchHint::kSoon);
      add<false, kFirst, kEnd>(rows, queries, j, dim);
    }
    for (; j + kSumLanes <= dim; j += kSumLanes) add<false, kFirst, kEnd>(rows, queries, j, dim);
    if (prefetcher) {
      prefetcher->prefetch<kFirst, kPrefetchEnd>(prefetched_bytes + (dim - j) * value_size - 1,
                                                 PrefetchHint::kSoon);
    }
    if (j < dim) add<true, kFirst, kEnd>(rows, queries, j, dim);
  }

  static EXACTKNN_INLINE void run(const T* const* rows, const double* queries, size_t dim,
                                  F64* totals, const RowPrefetcher<kDoubleLanes>* prefetcher,
                                  size_t value_size) {
    RowSums state{};
    // Accumulators that fill every register would spill, so then half of the rows go at a time.
    if constexpr (kRows > 1 && kRows * kSumVectors * (kQueries + kWithNorms) >= kRegisters) {
      state.template add_rows<0, kRows / 2>(rows, queries, dim, prefetcher, value_size);
      state.template add_rows<kRows / 2, kRows>(rows, queries, dim, prefetcher, value_size);
    } else {
      state.template add_rows<0, kRows>(rows, queries, dim, prefetcher, value_size);
    }
#pragma GCC unroll 3
    for (size_t q = 0; q < kQueries + kWithNorms; ++q)
      totals[q] = state.sums[q].template reduce<kRows>();
  }
};

// Applies a formula of metrics/kernels-inl.h, and lowers `min_score` to the results.
template <class Formula>
EXACTKNN_INLINE F64 to_signed_scores(F64 sum, F64 squared_norm_product, F64& min_score) {
  const F64 unclipped = Formula::finish(sum, squared_norm_product);
  const auto is_finite = unclipped - unclipped == 0;
  const F64 clipped = Formula::clip(unclipped);
  const F64 signed_scores = is_finite ? clipped : splat<F64>(-kInfinity);
  min_score = vector_min(min_score, signed_scores);
  return signed_scores;
}

template <class T>
EXACTKNN_INLINE void copy_as_float64(const T* row, size_t dim, double* out) {
  size_t j = 0;
  for (; j + kDoubleLanes <= dim; j += kDoubleLanes)
    store(out + j, load_as_double_at<false>(row, j, dim));
  for (; j < pad_dim(dim); j += kDoubleLanes) store(out + j, load_as_double_at<true>(row, j, dim));
}

// Scores kDoubleLanes rows. The first pass over them also computes their norms.
template <class T, class Formula, Term kTerm>
struct RowGroup {
  const T* rows[kDoubleLanes];
  F64 squared_norms;
  F64 min_score;

  template <size_t kQueries, bool kIsFirstPass, size_t kRows = kDoubleLanes>
  EXACTKNN_INLINE void score_queries(const Vectors& items, Float64Vectors queries, size_t q,
                                     double* signed_scores,
                                     const RowPrefetcher<kDoubleLanes>* prefetcher = nullptr) {
    constexpr bool kWithNorms = kIsFirstPass && Formula::kUsesNorms;
    F64 totals[kQueries + kWithNorms];
    RowSums<T, kTerm, kQueries, kWithNorms, kRows>::run(
        rows, queries.values + q * pad_dim(items.dim), items.dim, totals, prefetcher,
        get_value_size(items.format));
    if constexpr (kWithNorms) squared_norms = totals[kQueries];
#pragma GCC unroll 2
    for (size_t i = 0; i < kQueries; ++i) {
      store(signed_scores + (q + i) * kBlockRows,
            to_signed_scores<Formula>(totals[i], queries.squared_norms[q + i] * squared_norms,
                                      min_score));
    }
  }
};

template <class T, class Formula, Term kTerm>
bool score_rows_typed(const Vectors& vectors, RowList list, Float64Vectors queries,
                      double* signed_scores, float* scratch) {
  constexpr size_t kQueriesPerPass = kRegisters / 16;  // The queries that share each load of a row.
  const Vectors items = vectors;
  const size_t first_pass_queries = (queries.count - 1) % kQueriesPerPass + 1;
  // For short contiguous rows, the next few are too near to prefetch, so it prefetches 4 KB ahead.
  const bool is_streaming = list.is_contiguous && items.row_bytes() <= kShortRowBytes;
  RowGroup<T, Formula, kTerm> row_group{};
  for (size_t first = 0; first < list.count; first += kDoubleLanes, signed_scores += kDoubleLanes) {
    for (size_t i = 0; i < kDoubleLanes; ++i) {
      const size_t row = list.rows[std::min(first + i, list.count - 1)];
      row_group.rows[i] = read_row<T>(items, row, scratch + i * pad_dim(items.dim));
    }
    RowPrefetcher<kDoubleLanes> next_rows, *prefetcher = nullptr;
    if (is_streaming) {
      const char* prefetch_address = items.row(list.rows[first]) + 4096;
      for (size_t offset = 0; offset < kDoubleLanes * items.row_bytes(); offset += kCacheLine)
        prefetch_line(prefetch_address + offset, PrefetchHint::kSoon);
    } else if (first + kSumLanes < list.listed_count || items.row_bytes() > 1024) {
      prefetcher = &(next_rows = {items, list, first + kSumLanes});
    }
    if (first_pass_queries > 1) {
      row_group.template score_queries<kQueriesPerPass, true>(items, queries, 0, signed_scores,
                                                              prefetcher);
    } else if (list.count - first > kDoubleLanes / 2) {
      row_group.template score_queries<1, true>(items, queries, 0, signed_scores, prefetcher);
    } else {
      row_group.template score_queries<1, true, kDoubleLanes / 2>(items, queries, 0, signed_scores,
                                                                  prefetcher);
    }
    for (size_t q = first_pass_queries; q < queries.count; q += kQueriesPerPass) {
      row_group.template score_queries<kQueriesPerPass, false>(items, queries, q, signed_scores);
    }
  }
  return reduce_max(-row_group.min_score) == kInfinity;
}

template <class Formula>
bool score_rows(const Vectors& items, RowList list, Float64Vectors queries, double* signed_scores,
                float* scratch) {
  constexpr Term kTerm = Formula::kSumsDifferences ? Term::kSquaredDifference : Term::kProduct;
  constexpr Term kFloat32Term = Formula::kSumsDifferences ? kTerm : Term::kExactProduct;
  const auto kernel = items.format == Format::kFloat64 ? score_rows_typed<double, Formula, kTerm>
                      : queries.format == Format::kFloat64
                          ? score_rows_typed<float, Formula, kTerm>
                          : score_rows_typed<float, Formula, kFloat32Term>;
  return kernel(items, list, queries, signed_scores, scratch);
}

inline double convert_to_float64(const Vectors& vectors, size_t row, double* out, float* scratch) {
  if (vectors.format == Format::kFloat64) {
    copy_as_float64(read_row<double>(vectors, row, scratch), vectors.dim, out);
  } else {
    copy_as_float64(read_row<float>(vectors, row, scratch), vectors.dim, out);
  }
  RowAccumulators sums{};
  for (size_t j = 0; j < vectors.dim; j += kSumLanes) {
    for (size_t v = 0; v < kSumVectors; ++v) {
      const F64 x = load<F64>(out + j + v * kDoubleLanes);
      sums.lanes[0][v] += x * x;
    }
  }
  return sums.reduce<1>()[0];
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
