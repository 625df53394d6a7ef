// Finds the best k items of each query.
#pragma once

#include "reduce/selection.h"

namespace exactknn {

class TopKReduction : public SelectionReduction {
 public:
  struct Params {
    BufferLimits limits;
    const ResultCallback& on_results;
  };

  static ReductionSpec create_spec(const SearchContext& context, const Params& params);

  TopKReduction(const WorkerContext& worker, const Params& params);

  void merge_results(size_t q) override { publish_results(q); }
  void output_results(size_t q) override;

 protected:
  void apply_bounds(size_t q, CandidateList& list, size_t seen_count) override;
  // The sorted results, once every worker has finished.
  std::span<const ScoredItem> get_matches(size_t q) const;

 private:
  // Up to this k, results are kept sorted by insertion. Above it, they are sorted in batches.
  static constexpr size_t kMaxInsertedK = 24;

  struct ResultBuffer {
    ScoredItem* values;
    size_t size = 0;
    ScoredItem kth_best = {-kInfinity, INT64_MAX};  // The best known k-th result.
    bool is_sorted = true;
  };

  static size_t get_capacity(size_t k) { return k <= kMaxInsertedK ? k : 2 * k + kBlockRows; }

  void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                      size_t count) override;
  bool can_affect_results(size_t q, ScoredItem match) const override;
  void publish_results(size_t q) override;
  void insert(ResultBuffer& matches, std::span<const ScoredItem> new_matches) const;
  bool try_insert_by_rank(ResultBuffer& matches, std::span<const ScoredItem> new_matches) const;
  void truncate_to_k(size_t q);
  void update_kth_best(size_t q, ScoredItem kth_best);

  const size_t k_, capacity_;
  const ResultCallback& on_results_;
  ResultBuffer* const matches_;
  ScoredItem* const sort_buffer_;
};

}  // namespace exactknn
