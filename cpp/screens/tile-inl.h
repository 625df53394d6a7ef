// The inner loop of every screen that computes bounds. A tile is kTileVectors SIMD vectors of rows
// by up to kTileQueries queries. It accumulates its sums in registers, converts them to upper
// bounds there, and writes out only the candidates. A screen supplies two policies: `Sums` computes
// the sums, and `Bounds` consumes them. Blocks are stored transposed, so a `row_offset` is a row's
// offset within its block.
#pragma once

#include <bit>

#include "codes/pack-inl.h"
#include "scan/screen.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline constexpr size_t kTileRows = kTileVectors * kLanes;

template <class Vector, size_t kQueries>
using TileSums = Vector[kQueries][kTileVectors];

// The query's side of the upper bound that RowTerms describes.
struct QueryTerms {
  float weight = 0, error_coefficient = 1;
  float step = 1;  // The quantization step of this level, if the sums of several levels are added.
  int32_t code_sum = 0;  // Item codes have an offset, which adds a multiple of this to every sum.
};

// The encoded queries of a batch.
struct CodedQueries {
  size_t dim;
  const uint32_t* codes;
  size_t stride;  // In 32-bit words.
  const QueryTerms* terms;
};

// The queries of one tile.
template <size_t kQueries>
struct TileQueries {
  size_t dim;
  const uint16_t* indices;
  const uint32_t* codes[kQueries];
  const QueryTerms* terms[kQueries];
};

// The thresholds that apply to one BlockTask.
struct TaskThresholds {
  EXACTKNN_INLINE TaskThresholds(const BlockTask& block_task, CandidateSink& sink)
      : task(block_task),
        query_thresholds(sink.approximate_thresholds()),
        row_thresholds(sink.row_thresholds(task.block)),
        upper_thresholds(sink.upper_thresholds()) {}

  const BlockTask& task;
  const float* query_thresholds;
  const RowThresholds row_thresholds;
  UpperThreshold* const upper_thresholds;

  // Whether any of query q's upper bounds in the tile at `row_offset` reaches its threshold.
  EXACTKNN_INLINE bool any_passes(size_t q, size_t row_offset, const F32* upper_bounds) const {
    if (row_thresholds.thresholds) {
      unsigned combined_mask = 0;
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v)
        combined_mask |= get_passing_mask(q, row_offset + v * kLanes, upper_bounds[v]);
      return combined_mask != 0;
    }
    F32 max_upper_bound = upper_bounds[0];
#pragma GCC unroll 8
    for (size_t v = 1; v < kTileVectors; ++v)
      max_upper_bound = vector_max(max_upper_bound, upper_bounds[v]);
    return compare_ge(max_upper_bound, splat<F32>(query_thresholds[q])) != 0;
  }

  // Tests the kLanes rows from `offset` on. Returns a bit for each that the task selects, and whose
  // upper bound reaches the query's threshold or the row's own.
  EXACTKNN_INLINE unsigned get_passing_mask(size_t q, size_t offset, F32 upper_bounds) const {
    F32 lane_thresholds = splat<F32>(query_thresholds[q]);
    if (row_thresholds.thresholds) {
      const F32 slope = splat<F32>(row_thresholds.threshold_maps[q].slope),
                base = splat<F32>(row_thresholds.threshold_maps[q].base);
      lane_thresholds =
          vector_min(multiply_add(slope, load<F32>(row_thresholds.thresholds + offset), base),
                     lane_thresholds);
    }
    return compare_ge(upper_bounds, lane_thresholds) &
           static_cast<unsigned>(task.row_mask >> offset);
  }
};

// Buffers the candidates of a block until its tiles are done, so that tiles make no virtual calls.
class CandidateBuffer {
 public:
  CandidateBuffer(size_t query_count, Scratch& scratch)
      : lower_(scratch.allocate<float>(query_count * kBlockRows + kMaxLanes)),
        upper_(scratch.allocate<float>(query_count * kBlockRows + kMaxLanes)),
        positions_(scratch.allocate<uint32_t>(query_count * kBlockRows + kMaxLanes)),
        segments_(scratch.allocate<Segment>(query_count * kBlockRows / kTileRows + 1)) {}

  // Appends the candidates of query q in the tile that starts at row `row_offset` of the block. The
  // lower bound of each is its upper bound minus its width.
  EXACTKNN_INLINE void add(const TaskThresholds& thresholds, size_t q, size_t row_offset,
                           const F32* upper_bounds, const F32* widths) {
    UpperThreshold upper_threshold = thresholds.upper_thresholds[q];
    F32 lower_bounds[kTileVectors];
    unsigned lane_masks[kTileVectors], combined_mask = 0;
#pragma GCC unroll 8
    for (size_t v = 0; v < kTileVectors; ++v) {
      // An unboundable row gives inf - inf, and vector_max returns its second argument for NaN.
      lower_bounds[v] = vector_max(upper_bounds[v] - widths[v], splat<F32>(-kInfinity32));
      combined_mask |= lane_masks[v] =
          thresholds.get_passing_mask(q, row_offset + v * kLanes, upper_bounds[v]);
    }
    if (upper_threshold.approximate_score < kInfinity32) {
      combined_mask = 0;
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) {
        const unsigned below_upper_mask =
            compare_ge(splat<F32>(upper_threshold.approximate_score), lower_bounds[v]);
        upper_threshold.exceeded_count +=
            static_cast<uint32_t>(std::popcount(lane_masks[v] & ~below_upper_mask));
        combined_mask |= lane_masks[v] &= below_upper_mask;
      }
      thresholds.upper_thresholds[q] = upper_threshold;
    }
    if (!combined_mask) return;
    const size_t position = thresholds.task.block * kBlockRows + row_offset;
    float *const lower = lower_, *const upper = upper_;
    uint32_t* const positions = positions_;
    size_t size = size_;
#pragma GCC unroll 8
    for (size_t v = 0; v < kTileVectors; ++v) {
      compress(lower + size, U32(lower_bounds[v]), lane_masks[v]);
      compress(upper + size, U32(upper_bounds[v]), lane_masks[v]);
      compress(positions + size, get_lane_indices() + static_cast<uint32_t>(position + v * kLanes),
               lane_masks[v]);
      size += static_cast<size_t>(std::popcount(lane_masks[v]));
    }
    segments_[segment_count_++] = {static_cast<uint32_t>(q), static_cast<uint32_t>(size)};
    size_ = size;
  }

  void flush(CandidateSink& sink) {
    for (size_t i = 0, start = 0; i < segment_count_; start = segments_[i++].end) {
      sink.add_candidates(segments_[i].query, {lower_ + start, upper_ + start, positions_ + start,
                                               segments_[i].end - start});
    }
    size_ = segment_count_ = 0;
  }

 private:
  struct Segment {
    uint32_t query, end;
  };

  float *const lower_, *const upper_;
  uint32_t* const positions_;
  Segment* const segments_;
  size_t size_ = 0, segment_count_ = 0;
};

// The `Bounds` policy for sums over all dimensions. It turns each sum into an interval, and buffers
// the pairs that are candidates.
struct FullRowBounds {
  const RowTerms& rows;
  const TaskThresholds thresholds;
  CandidateBuffer& candidate_buffer;

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t, size_t row_offset,
                           const TileSums<F32, kQueries>& sums) const {
    TileSums<F32, kQueries> upper_bounds;
    unsigned passing_queries = 0;
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      const QueryTerms& query = *queries.terms[q];
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) {
        const size_t offset = row_offset + v * kLanes;
        F32 upper = query.weight * load<F32>(rows.bias + offset);
        upper = multiply_add(splat<F32>(query.error_coefficient), load<F32>(rows.error + offset),
                             upper);
        upper_bounds[q][v] = multiply_add(sums[q][v], load<F32>(rows.scale + offset), upper);
      }
      passing_queries |=
          unsigned{thresholds.any_passes(queries.indices[q], row_offset, upper_bounds[q])} << q;
    }
    for (; passing_queries; passing_queries &= passing_queries - 1) {
      const auto q = static_cast<size_t>(std::countr_zero(passing_queries));
      append_candidates(queries.indices[q], *queries.terms[q], queries.dim, row_offset,
                        upper_bounds[q]);
    }
  }

  __attribute__((noinline)) void append_candidates(size_t q, QueryTerms query, size_t dim,
                                                   size_t row_offset,
                                                   const F32* upper_bounds) const {
    // The stored l2 bias is rounded up, so the lower bound must subtract that margin too.
    const float bias_error_coefficient = 3 * bound_float32_error(dim) * std::abs(query.weight);
    F32 widths[kTileVectors];
#pragma GCC unroll 8
    for (size_t v = 0; v < kTileVectors; ++v) {
      const size_t offset = row_offset + v * kLanes;
      widths[v] = 2 * query.error_coefficient * vector_abs(load<F32>(rows.error + offset)) +
                  bias_error_coefficient * vector_abs(load<F32>(rows.bias + offset));
    }
    candidate_buffer.add(thresholds, q, row_offset, upper_bounds, widths);
  }
};

template <size_t kQueries, class Sums, class Bounds>
EXACTKNN_INLINE void screen_tile_inline(const CodedQueries& coded_queries, const uint16_t* indices,
                                        size_t first, Sums& sums, Bounds& bounds) {
  TileQueries<kQueries> queries{coded_queries.dim, indices + first, {}, {}};
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) {
    queries.codes[q] = coded_queries.codes + indices[first + q] * coded_queries.stride;
    queries.terms[q] = coded_queries.terms + indices[first + q];
  }
  for (size_t row_offset = 0; row_offset < kBlockRows; row_offset += kTileRows) {
    TileSums<F32, kQueries> totals = {};
    sums.template run<kQueries>(queries, row_offset, totals);
    bounds.template run<kQueries>(queries, first, row_offset, totals);
  }
}

// Not inlined, so that a large tile can use all the registers.
template <size_t kQueries, class Sums, class Bounds>
__attribute__((noinline)) void screen_tile(const CodedQueries& coded_queries,
                                           const uint16_t* indices, size_t first, Sums& sums,
                                           Bounds& bounds) {
  screen_tile_inline<kQueries>(coded_queries, indices, first, sums, bounds);
}

// Screens the queries indices[first] to indices[end - 1], in tiles that are as large as possible.
template <size_t kQueries = kTileQueries, class Sums, class Bounds>
EXACTKNN_INLINE void screen_tiles(const CodedQueries& coded_queries, const uint16_t* indices,
                                  size_t first, size_t end, Sums& sums, Bounds& bounds) {
  for (; first + kQueries <= end; first += kQueries) {
    screen_tile<kQueries>(coded_queries, indices, first, sums, bounds);
  }

  if constexpr (kQueries > 1)
    screen_tiles<kQueries - 1>(coded_queries, indices, first, end, sums, bounds);
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
