#include "reduce/rescorer.h"

namespace exactknn {

size_t Rescorer::score_block(size_t q, std::span<const uint32_t> positions, double* signed_scores) {
  const size_t count = std::min(positions.size(), kBlockRows);
  if (batch_.has_nan_scores(q)) {
    std::fill_n(signed_scores, count, -kInfinity);
    return count;
  }
  uint32_t rows[kBlockRows + kMaxLanes];
  const size_t listed_count = std::min(positions.size(), std::size(rows));
  for (size_t i = 0; i < listed_count; ++i) rows[i] = batch_.positions.get_row(positions[i]);
  const Vectors& vectors = context_.items.vectors;
  // The kernel prefetches eight rows ahead, so it never prefetches the first eight.
  for (size_t i = 0; i < std::min<size_t>(count, 8); ++i) __builtin_prefetch(vectors.row(rows[i]));
  context_.metric_kernels.score_rows(vectors, {rows, count, listed_count}, convert_queries_(q),
                                     signed_scores, float_scratch_);
  rescored_count_ += count;
  return count;
}

double Rescorer::score_representative(size_t q, uint32_t position) {
  if (!representatives_) representatives_ = scratch_.allocate_filled(batch_.count, CachedScore{});
  if (representatives_[q].position != position) {
    double signed_scores[kBlockRows];
    score_block(q, {&position, 1}, signed_scores);
    representatives_[q] = {signed_scores[0], position};
  }
  return representatives_[q].signed_score;
}

}  // namespace exactknn
