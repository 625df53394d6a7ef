// The base of the reductions that select the best k results of a query, and rescore as few rows as
// possible.
//
// The pruning threshold is a signed score that k results are proven to reach. The candidates' lower
// bounds raise it without any rescoring, so candidates are buffered until the end of the scan, when
// few remain. They are rescored earlier only if the bounds are too wide to keep the buffer small.
#pragma once

#include "reduce/reduction.h"

namespace exactknn {

// An upper bound that fails every comparison, so the next filter_candidates removes its candidate.
inline constexpr float kDropped = std::numeric_limits<float>::quiet_NaN();

// The size limits of one query's candidate buffer.
struct BufferLimits {
  BufferLimits(const SearchContext& context, size_t k);

  size_t bytes() const { return 3 * allocated_size() * sizeof(float) + 2 * sizeof(CandidateList); }
  size_t allocated_size() const { return capacity + kBlockRows + kMaxLanes; }

  size_t k;
  // With more candidates than this, the best are rescored to raise the threshold.
  size_t rescore_limit;
  size_t capacity;  // The maximum number of candidates.
};

// An estimate of the rows that a query must rescore to find k results.
size_t estimate_rescored_count(const SearchContext& context, size_t k);

class SelectionReduction : public Reduction {
 public:
  void set_score_maps(const ScoreMap* score_maps) override;
  void add_candidates(size_t q, CandidateSpan candidates) override;
  void tighten_threshold(size_t q) override;
  void enable_eager_rescoring() override { rescores_eagerly_ = true; }
  void flush_candidates(size_t q) override;

 protected:
  SelectionReduction(const WorkerContext& worker, const BufferLimits& limits,
                     double threshold = -kInfinity);

  // Raises the threshold by what the bounds of the filtered candidates prove, and may mark
  // candidates as kDropped. The first `seen_count` candidates were in the list at the previous
  // call.
  virtual void apply_bounds(size_t q, CandidateList& list, size_t seen_count) = 0;
  // Raises the threshold by the rescored results so far, including those of the other workers.
  virtual void publish_results(size_t q) = 0;
  // Called under eager rescoring, once enough new candidates will probably exceed the threshold. By
  // default it rescores those.
  virtual void raise_threshold_eagerly(size_t q);

  // Filters the new candidates, calls apply_bounds, and drops the candidates below the threshold.
  void prune_candidates(size_t q);
  // The lists exist once a screen has computed bounds.
  bool has_candidate_lists() const { return states_; }
  const CandidateList& get_candidates(size_t q) const { return states_[q].list; }
  void clear_candidates(size_t q) { states_[q].filtered_count = states_[q].list.size = 0; }

 private:
  struct QueryState {
    CandidateList list;
    uint32_t prune_at_size;    // The list size that triggers the next pruning.
    uint32_t promising_count;  // The new candidates that will probably exceed the threshold.
    uint32_t backoff_count;    // Extra promising candidates to wait for before eager rescoring.
    uint32_t filtered_count;   // The number of leading candidates that have passed the filter.
    float cursor_threshold;    // A candidate whose upper bound reaches this may precede the cursor.
  };

  void filter_new_candidates(size_t q);
  void shrink_candidates(size_t q);
  void rescore_best(size_t q, size_t count);
  void rescore_all(size_t q);

  const BufferLimits limits_;
  const size_t k_per_worker_;  // This worker's expected share of the k results.
  bool rescores_eagerly_ = false;
  QueryState* states_ = nullptr;  // Allocated when a screen first computes bounds.
  uint32_t* selected_positions_ = nullptr;
};

}  // namespace exactknn
