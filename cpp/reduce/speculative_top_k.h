// Finds the best k items of each query with a threshold that is guessed, and verified afterwards.
//
// TopKReduction prunes only by what it has proven. For a large k it therefore rescores many rows
// that later rows displace. This reduction raises the threshold to a guess instead, a little below
// the k-th score that it expects, and rescores nothing until the scan ends.
//
// No result depends on a guess being right. Every pruned row is strictly below the highest guess,
// so if k rescored rows reach that guess, they are the best k. Otherwise the query is reported as
// unverified, and the driver searches for it again without guessing.
#pragma once

#include "reduce/top_k.h"

namespace exactknn {

class SpeculativeTopKReduction final : public TopKReduction {
 public:
  struct Params : TopKReduction::Params {
    // For each query of the search, a guess from before the scan. It may be empty.
    std::span<const double> initial_guesses;
    // For each query of the search. It is set instead of a call of on_results.
    std::span<uint8_t> is_unverified;
  };

  static ReductionSpec create_spec(const SearchContext& context, const Params& params);

  SpeculativeTopKReduction(const WorkerContext& worker, const Params& params);

  void tighten_threshold(size_t q) override;
  void flush_batch() override;
  void output_results(size_t q) override;

 private:
  void apply_bounds(size_t q, CandidateList& list, size_t seen_count) override;
  void raise_threshold_eagerly(size_t q) override;
  void raise_to_guess(size_t q, double guess);
  void rescore_by_window(size_t window_shift);

  const Params& params_;
  // The point of a candidate's interval, from 0 at its lower bound to 1, that its score is guessed
  // to exceed.
  const float guess_fraction_;
  double* const guesses_;  // For each query, the highest guess that has been its threshold.
  float* const estimates_;
};

}  // namespace exactknn
