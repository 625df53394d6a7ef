// Finds every item that reaches a fixed threshold.
#pragma once

#include "reduce/reduction.h"

namespace exactknn {

class ThresholdReduction final : public Reduction {
 public:
  struct Params {
    double threshold;  // A signed score.
    size_t max_results;
    const ResultCallback& on_results;
  };

  static ReductionSpec create_spec(const Params& params) {
    constexpr size_t kExpectedMatches = 16;  // The count is unknown, and usually small.
    return {.kind = ReductionKind::kThreshold,
            .create_reduction = create_factory<ThresholdReduction>(params),
            .result_count = kExpectedMatches,
            .query_bytes = RescoreQueue::kQueryBytes};
  }

  ThresholdReduction(const WorkerContext& worker, const Params& params)
      : Reduction(worker, params.threshold),
        max_results_(params.max_results),
        on_results_(params.on_results),
        rescore_queue_(worker),
        matches_(batch_.count) {}

  void add_candidates(size_t q, CandidateSpan candidates) override {
    const auto is_eligible = [&](size_t i) {
      return !filter_.can_reject_rows() || filter_.passes(q, candidates.positions[i]);
    };
    rescore(q, rescore_queue_.add(q, candidates, is_eligible));
  }

  void flush_candidates(size_t q) override { rescore(q, rescore_queue_.drain(q)); }

  void merge_results(size_t q) override {
    std::vector<ScoredItem>& matches = matches_[q];
    if (sort_buffer_.size() < matches.size()) sort_buffer_.resize(matches.size());
    sort_top_k(matches, SIZE_MAX, sort_buffer_.data(), [this] { context_.progress.poll(); });
    if (!shared_) return;
    const std::lock_guard lock(shared_[q].mutex);
    shared_[q].merge(std::exchange(matches, {}), SIZE_MAX);
  }

  void output_results(size_t q) override {
    on_results_(batch_.query_index(q),
                std::exchange(shared_ ? shared_[q].matches : matches_[q], {}));
  }

 private:
  void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                      size_t count) override {
    FilteredMatches filtered;
    filter_.select(q, positions, signed_scores, count, thresholds_[q], filtered);
    if (filtered.count == 0) return;
    matches_[q].insert(matches_[q].end(), filtered.matches, filtered.matches + filtered.count);
    context_.count_results(filtered.count, max_results_);
  }

  const size_t max_results_;
  const ResultCallback& on_results_;
  RescoreQueue rescore_queue_;
  std::vector<std::vector<ScoredItem>> matches_;
  std::vector<ScoredItem> sort_buffer_;
};

}  // namespace exactknn
