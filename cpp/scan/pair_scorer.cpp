#include "scan/pair_scorer.h"

namespace exactknn {

void PairScorer::flush() {
  const Items& items = context_.items;
  double signed_scores[kCapacity];
  context_.metric_kernels.score_pairs(items.vectors, {rows_, size_, size_},
                                      context_.queries.vectors, query_rows_, signed_scores,
                                      float_scratch_);
  for (size_t i = 0; i < size_; ++i) *outputs_[i] = context_.metric.to_score(signed_scores[i]);
  size_ = 0;
}

void score_listed_rows(const SearchContext& context, const int64_t* rows, size_t width,
                       double* scores) {
  constexpr size_t kChunkValues = 1 << 17;  // A chunk takes tens of microseconds.
  const Vectors& vectors = context.items.vectors;
  const size_t count = context.queries.count * width,
               chunk_size = round_up(kChunkValues / (vectors.dim + 32), 8);
  context.parallel_for(ceil_div(count, chunk_size), [&](size_t chunk) {
    PairScorer scorer(context);
    const size_t first = chunk * chunk_size, end = std::min(first + chunk_size, count);
    for (size_t index = first, q = first / width, next = (q + 1) * width; index < end; ++index) {
      if (index == next) ++q, next += width;
      if (rows[index] >= static_cast<int64_t>(vectors.rows))
        throw_error("rows[", index, "] (", rows[index], ") is out of range for ", vectors.rows,
                    " rows");
      scores[index] = std::nan("");
      if (rows[index] >= 0) scorer.add(q, static_cast<uint32_t>(rows[index]), scores + index);
    }
    scorer.flush();
    context.progress.advance((end - first) * Progress::kStepsPerUnit / width);
  });
  // A score that is not NaN proves that its query is finite. A float64 query may still be out of
  // range, so it is always validated.
  const bool is_float64 = context.queries.vectors.format == Format::kFloat64;
  for (size_t q = 0; q < context.queries.count; ++q) {
    if (is_float64 || width == 0 || std::isnan(scores[q * width])) context.validate_query(q);
    if (q % 4096 == 4095) context.progress.poll();
  }
}

}  // namespace exactknn
