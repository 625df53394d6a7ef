// The pruning threshold of each query of a batch: a signed score such that no row strictly below it
// can affect the query's result. A threshold never decreases.
//
// A screen compares approximate scores, so each threshold is also kept in the units of the current
// screen. Workers that scan for the same batch exchange their thresholds through atomics.
#pragma once

#include "reduce/worker_context.h"
#include "scan/screen.h"

namespace exactknn {

class PruningThresholds {
 public:
  // The scratch memory that it needs for each query.
  static constexpr size_t kQueryBytes = 2 * sizeof(double) + sizeof(UpperThreshold);

  // `shared` is null if no other worker scans for the batch.
  PruningThresholds(const WorkerContext& worker, double initial_threshold, SharedQueryState* shared)
      : batch_(worker.batch),
        shared_(shared),
        values_(worker.scratch.allocate_filled(batch_.count, initial_threshold)),
        approximate_(worker.scratch.allocate<float>(batch_.count)),
        upper_(worker.scratch.allocate_filled(batch_.count, UpperThreshold{})) {}

  double operator[](size_t q) const { return values_[q]; }
  const double* values() const { return values_; }

  // These three are valid while the current screen computes bounds.
  const float* approximate() const { return approximate_; }
  UpperThreshold* upper() const { return upper_; }
  const ScoreMap& score_map(size_t q) const { return score_maps_[q]; }

  // Switches to the units of another screen. `score_maps` is null if it computes no bounds.
  void set_score_maps(const ScoreMap* score_maps) {
    score_maps_ = score_maps;
    for (size_t q = 0; score_maps && q < batch_.count; ++q) update_approximate(q);
  }

  // Does nothing unless `threshold` is higher than the current one.
  void raise(size_t q, double threshold) {
    if (threshold <= values_[q]) return;
    values_[q] = threshold;
    if (score_maps_) update_approximate(q);
  }

  // Raises this worker's threshold and the shared one to the higher of the two. Requires `shared`.
  void synchronize(size_t q) {
    // A lost update only leaves a lower shared threshold, which is still valid.
    const double shared_threshold = shared_[q].threshold.load(std::memory_order_relaxed);
    if (values_[q] > shared_threshold)
      shared_[q].threshold.store(values_[q], std::memory_order_relaxed);
    raise(q, shared_threshold);
  }
  void synchronize_all() {
    for (size_t q = 0; shared_ && q < batch_.count; ++q) synchronize(q);
  }

 private:
  void update_approximate(size_t q) {
    // If all of a query's scores are NaN, no row reaches any threshold above -inf.
    const bool prunes_every_row =
        values_[q] == kInfinity || (batch_.has_nan_scores(q) && values_[q] > -kInfinity);
    approximate_[q] =
        prunes_every_row ? kInfinity32 : score_maps_[q].to_approximate_threshold(values_[q]);
  }

  const QueryBatch& batch_;
  SharedQueryState* const shared_;
  double* const values_;
  float* const approximate_;
  UpperThreshold* const upper_;
  const ScoreMap* score_maps_ = nullptr;
};

}  // namespace exactknn
