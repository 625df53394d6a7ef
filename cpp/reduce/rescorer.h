// Computes the exact float64 scores of candidates.
#pragma once

#include <utility>

#include "reduce/worker_context.h"
#include "scan/screen.h"

namespace exactknn {

class Rescorer {
 public:
  explicit Rescorer(const WorkerContext& worker)
      : context_(worker.context),
        batch_(worker.batch),
        scratch_(worker.scratch),
        float_scratch_(scratch_.allocate<float>(count_scratch_floats(context_.items.vectors.dim))),
        convert_queries_(context_, batch_, 1, scratch_) {}

  // The number of pairs scored so far. A scan uses it to detect a screen that prunes too little.
  size_t rescored_count() const { return rescored_count_; }

  // Scores `positions` for query q, up to kBlockRows at a time, and calls
  // consume(positions, signed_scores, count) for each block. It stops if the search is cancelled.
  template <class Consumer>
  void rescore(size_t q, std::span<const uint32_t> positions, const Consumer& consume) {
    for (size_t first = 0; first < positions.size() && !context_.progress.is_cancelled();
         first += kBlockRows) {
      double signed_scores[kBlockRows];
      consume(&positions[first], signed_scores,
              score_block(q, positions.subspan(first), signed_scores));
      if (first % (16 * kBlockRows) == 15 * kBlockRows) context_.progress.poll();
    }
  }

  // The signed score of the row that represents a run of duplicate blocks. It caches the last one
  // for each query, so a run costs one score.
  double score_representative(size_t q, uint32_t position);

 private:
  struct CachedScore {
    double signed_score = 0;
    int64_t position = -1;
  };

  // Scores the first kBlockRows positions at most, prefetches the next few, and returns the count.
  size_t score_block(size_t q, std::span<const uint32_t> positions, double* signed_scores);

  const SearchContext& context_;
  const QueryBatch& batch_;
  Scratch& scratch_;
  float* const float_scratch_;
  const QueryConverter convert_queries_;
  CachedScore* representatives_ = nullptr;  // Allocated on first use.
  size_t rescored_count_ = 0;
};

// Buffers the positions to rescore under a fixed threshold, where waiting cannot prune any of them.
// A large batch rescores early, while the rows that other queries loaded are still cached. A small
// batch waits for a longer list, which prefetches better.
class RescoreQueue {
 public:
  static constexpr size_t kQueryBytes = (16 + kBlockRows + 1) * sizeof(uint32_t);

  explicit RescoreQueue(const WorkerContext& worker)
      : flush_size_(worker.batch.count >= 64 ? 16 : 256),
        positions_(
            worker.scratch.allocate<uint32_t>(worker.batch.count * (flush_size_ + kBlockRows))),
        sizes_(worker.scratch.allocate_filled<uint32_t>(worker.batch.count, 0)) {}

  // Appends each candidate i for which needs_rescoring(i) is true. Returns the positions to rescore
  // now, a multiple of eight, because the kernel scores eight rows in the time of one.
  template <class Predicate>
  std::span<const uint32_t> add(size_t q, CandidateSpan candidates,
                                const Predicate& needs_rescoring) {
    uint32_t* positions = &positions_[q * (flush_size_ + kBlockRows)];
    size_t size = sizes_[q];
    for (size_t i = 0; i < candidates.count; ++i) {
      positions[size] = candidates.positions[i];
      size += needs_rescoring(i);
    }
    sizes_[q] = static_cast<uint32_t>(size < flush_size_ ? size : size % 8);
    return {positions + sizes_[q], positions + size};
  }

  // Empties the queue of query q, and returns what it held.
  std::span<const uint32_t> drain(size_t q) {
    return {&positions_[q * (flush_size_ + kBlockRows)], std::exchange(sizes_[q], 0)};
  }

 private:
  const size_t flush_size_;
  uint32_t *const positions_, *const sizes_;
};

}  // namespace exactknn
