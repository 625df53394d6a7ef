#include "reduce/reduction.h"

namespace exactknn {

Reduction::Reduction(const WorkerContext& worker, double initial_threshold)
    : context_(worker.context),
      batch_(worker.batch),
      scratch_(worker.scratch),
      owned_shared_states_(worker.worker_count > 1 && !worker.leader ? batch_.count : 0),
      shared_(worker.leader             ? worker.leader->shared_
              : worker.worker_count > 1 ? owned_shared_states_.data()
                                        : nullptr),
      thresholds_(worker, initial_threshold, shared_),
      rescorer_(worker),
      filter_(worker) {
  const double* user_thresholds = context_.filter.thresholds;
  for (size_t q = 0; user_thresholds && q < batch_.count; ++q) {
    thresholds_.raise(q,
                      context_.metric.to_pruning_threshold(user_thresholds[batch_.query_index(q)]));
  }
  for (size_t q = 0; filter_.has_cursors() && q < batch_.count; ++q) {
    const ScoredItem last_possible_match{thresholds_[q], INT64_MAX};
    if (!ranks_before(filter_.cursor(q), last_possible_match)) thresholds_.raise(q, kInfinity);
  }
}

void Reduction::set_score_maps(const ScoreMap* score_maps) {
  thresholds_.set_score_maps(score_maps);
  // The screen itself can discard the rows that certainly rank before a cursor.
  for (size_t q = 0; score_maps && filter_.has_cursors() && q < batch_.count; ++q) {
    if (!filter_.has_effective_cursor(q)) continue;
    thresholds_.upper()[q].approximate_score =
        score_maps[q].to_upper_threshold(filter_.cursor(q).signed_score);
  }
}

void Reduction::add_duplicates(size_t q, std::span<const uint32_t> positions,
                               uint32_t representative, int64_t min_id) {
  const double signed_score = rescorer_.score_representative(q, representative);
  if (!can_affect_results(q, {signed_score, min_id})) return;
  double signed_scores[kBlockRows];
  std::fill_n(signed_scores, positions.size(), signed_score);
  add_scored(q, positions.data(), signed_scores, positions.size());
}

void Reduction::rescore(size_t q, std::span<const uint32_t> positions) {
  rescorer_.rescore(q, positions,
                    [&](const uint32_t* block, const double* signed_scores, size_t count) {
                      collect_scored(q, block, signed_scores, count);
                    });
}

}  // namespace exactknn
