// Scores explicitly listed (query, row) pairs, without a scan.
#pragma once

#include "scan/search_context.h"

namespace exactknn {

// Buffers pairs and scores them in batches, so that the kernel can prefetch their rows.
class PairScorer {
 public:
  explicit PairScorer(const SearchContext& context)
      : context_(context),
        float_scratch_(scratch_.allocate<float>(count_scratch_floats(context.items.vectors.dim))) {}

  // Queues item `row` and context.queries.vectors[query_row]. Their score is written to `out` no
  // later than the next flush().
  void add(size_t query_row, uint32_t row, double* out) {
    query_rows_[size_] = query_row, rows_[size_] = row, outputs_[size_] = out;
    if (++size_ == kCapacity) flush();
  }
  void flush();

 private:
  static constexpr size_t kCapacity = 256;

  const SearchContext& context_;
  Scratch scratch_;
  float* const float_scratch_;
  size_t size_ = 0;
  size_t query_rows_[kCapacity];
  uint32_t rows_[kCapacity];
  double* outputs_[kCapacity];
};

// Implements compute_scores: `rows` and `scores` are [query][width].
void score_listed_rows(const SearchContext& context, const int64_t* rows, size_t width,
                       double* scores);

}  // namespace exactknn
