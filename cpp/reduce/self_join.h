// The base of the reductions over all pairs of items that reach a fixed threshold. It reports each
// pair once.
#pragma once

#include "reduce/reduction.h"

namespace exactknn {

class SelfJoinReduction : public Reduction {
 public:
  void set_score_maps(const ScoreMap* score_maps) override {
    Reduction::set_score_maps(score_maps);
    for (size_t q = 0; score_maps && q < batch_.count; ++q)
      acceptance_thresholds_[q] = score_maps[q].to_upper_threshold(thresholds_[q]);
  }

  // A pair whose lower bound already satisfies the threshold is accepted without rescoring.
  void add_candidates(size_t q, CandidateSpan candidates) override {
    rescore(q, rescore_queue_.add(q, candidates, [&](size_t i) {
      const uint32_t position = candidates.positions[i];
      if (!is_new_pair(q, position)) return false;
      if (!(candidates.lower[i] > acceptance_thresholds_[q])) return true;
      add_pair(get_own_row(q), batch_.positions.get_row(position));
      return false;
    }));
  }

  void flush_candidates(size_t q) override { rescore(q, rescore_queue_.drain(q)); }

 protected:
  template <class Subclass, class Params>
  static ReductionSpec describe_join(ReductionKind kind, Params& params) {
    constexpr size_t kExpectedRescoredCount = 4;  // Only pairs near the threshold need a score.
    return {.kind = kind,
            .create_reduction = create_factory<Subclass>(params),
            .result_count = kExpectedRescoredCount,
            .query_bytes = RescoreQueue::kQueryBytes,
            .coverage = PairCoverage::kUpperTriangle};
  }

  SelfJoinReduction(const WorkerContext& worker, double score_threshold)
      : Reduction(worker, worker.context.metric.to_pruning_threshold(score_threshold)),
        rescore_queue_(worker),
        acceptance_thresholds_(scratch_.allocate<float>(batch_.count)) {}

  virtual void add_pair(uint32_t row, uint32_t other_row) = 0;
  // Whether add_pair would change nothing, so that the pair need not be rescored.
  virtual bool is_redundant_pair(uint32_t /*row*/, uint32_t /*other_row*/) { return false; }

 private:
  uint32_t get_own_row(size_t q) const { return static_cast<uint32_t>(batch_.query_index(q)); }

  bool is_new_pair(size_t q, uint32_t position) {
    if (position <= batch_.own_position(q)) return false;
    const uint32_t row = batch_.positions.get_row(position);
    return !context_.is_removed(row) && !is_redundant_pair(get_own_row(q), row);
  }

  void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                      size_t count) override {
    for (size_t i = 0; i < count; ++i) {
      if (signed_scores[i] >= thresholds_[q] && is_new_pair(q, positions[i]))
        add_pair(get_own_row(q), batch_.positions.get_row(positions[i]));
    }
  }

  RescoreQueue rescore_queue_;
  float* const acceptance_thresholds_;
};

}  // namespace exactknn
