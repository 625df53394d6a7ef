// A reduction turns the candidates of a scan into results. Each worker has its own for each query
// batch.
//
// This base class composes the three parts that every reduction needs: a RowFilter,
// PruningThresholds and a Rescorer. A subclass decides when to rescore, what to keep, and how the
// thresholds rise. It also defines a struct Params, which its workers share, and a function
// create_spec(), which returns its ReductionSpec. driver/search.cpp runs it.
#pragma once

#include "reduce/pruning_thresholds.h"
#include "reduce/rescorer.h"
#include "reduce/row_filter.h"

namespace exactknn {

EXACTKNN_NAMED_ENUM(ReductionKind, kTopK, kSpeculativeTopK, kDistinct, kSymmetric, kAssign,
                    kThreshold, kRank, kPairs, kComponents)

// Which (query, row) pairs a search must consider.
enum class PairCoverage {
  kAll,
  // The queries are the allowed items, and each needs only the positions after its own.
  kUpperTriangle,
  // The queries are all items, scanned in phases, and each also updates the results of the later
  // rows. Rows then have thresholds too, so no block can be skipped for the query's threshold
  // alone.
  kSymmetric,
};

// What the planner and the driver need to know about a reduction.
struct ReductionSpec {
  ReductionKind kind;
  std::function<std::unique_ptr<Reduction>(const WorkerContext&)> create_reduction;
  size_t
      result_count;  // An estimate of the rows that a query must rescore. It only guides the plan.
  size_t query_bytes;  // The scratch memory that the subclass needs for each query.
  bool has_rising_threshold = false;
  PairCoverage coverage = PairCoverage::kAll;
  // For PairCoverage::kSymmetric. It receives the queries of each phase, while no scan is running.
  std::function<void(std::span<const ScheduledQuery>)> finish_phase = {};
  QueryOrder query_subset = {};  // If not empty, only these queries are searched for.
};

// A ReductionSpec::create_reduction that calls Subclass(worker, params). `params` must outlive the
// search.
template <class Subclass, class Params>
auto create_factory(Params& params) {
  return
      [&params](const WorkerContext& worker) { return std::make_unique<Subclass>(worker, params); };
}

// Receives the sorted matches of one query. It may be called on any worker.
using ResultCallback = std::function<void(size_t query_index, std::span<const ScoredItem> matches)>;

// A scan calls set_score_maps, then the methods of CandidateSink, flush_batch, and for each
// query flush_candidates, merge_results and output_results, in that order. If it changes screens,
// it calls flush_candidates and starts again.
class Reduction : public CandidateSink {
 public:
  virtual ~Reduction() = default;

  // The scratch memory that this base class needs for each query.
  static size_t query_bytes(const SearchContext& context, bool gathers_per_query) {
    return sizeof(SharedQueryState) + PruningThresholds::kQueryBytes +
           RowFilter::query_bytes(context, gathers_per_query);
  }

  PruningThresholds& thresholds() { return thresholds_; }
  const Rescorer& rescorer() const { return rescorer_; }

  const float* approximate_thresholds() const final { return thresholds_.approximate(); }
  UpperThreshold* upper_thresholds() const final { return thresholds_.upper(); }
  void add_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                  size_t count) override {
    collect_scored(q, positions, signed_scores, count);
  }

  // Adds positions whose rows all equal the row at `representative`, and whose ids are >= `min_id`.
  void add_duplicates(size_t q, std::span<const uint32_t> positions, uint32_t representative,
                      int64_t min_id);

  // Switches to another screen's units. The candidates of the previous screen must have been
  // flushed.
  virtual void set_score_maps(const ScoreMap* score_maps);
  // Raises the threshold as far as is cheap. It is called after the query's seed blocks.
  virtual void tighten_threshold(size_t /*q*/) {}
  // From now on a higher threshold saves the screen work, so rescoring should not wait for the end.
  virtual void enable_eager_rescoring() {}
  // Called once at the end of the scan. It may rescore for several queries together.
  virtual void flush_batch() {}
  // Rescores or prunes every buffered candidate.
  virtual void flush_candidates(size_t q) = 0;
  // Called on every worker, to merge its results into the shared ones.
  virtual void merge_results(size_t /*q*/) {}
  // Called on the leader only, after every worker has finished, to output the results.
  virtual void output_results(size_t /*q*/) {}

 protected:
  explicit Reduction(const WorkerContext& worker, double initial_threshold = -kInfinity);

  // Receives up to kBlockRows scored positions, which have not been filtered.
  virtual void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                              size_t count) = 0;

  // Returns false only if neither `match` nor anything that ranks after it can change the results.
  virtual bool can_affect_results(size_t q, ScoredItem match) const {
    return match.signed_score >= thresholds_[q];
  }

  // Scores `positions`, and passes them to collect_scored.
  void rescore(size_t q, std::span<const uint32_t> positions);

  const SearchContext& context_;
  const QueryBatch& batch_;
  Scratch& scratch_;

 private:
  std::vector<SharedQueryState> owned_shared_states_;  // The leader owns them.

 protected:
  SharedQueryState* const shared_;  // For each query. Null if no other worker scans for the batch.
  PruningThresholds thresholds_;
  Rescorer rescorer_;
  const RowFilter filter_;
};

}  // namespace exactknn
