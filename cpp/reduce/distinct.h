// Finds the best k labels of each query, and the best item of each of those labels.
//
// The k candidates with the best lower bounds may share one label, so only rescored rows can raise
// the threshold here. A candidate is also pruned once a rescored row with its label is better.
#pragma once

#include "reduce/label_table.h"
#include "reduce/selection.h"

namespace exactknn {

class DistinctReduction final : public SelectionReduction {
 public:
  struct Params {
    size_t k;  // SIZE_MAX for every label that reaches `threshold`.
    double threshold;
    size_t max_results;
    const ResultCallback& on_results;
  };

  static ReductionSpec create_spec(const SearchContext& context, const Params& params) {
    const BufferLimits limits = select_limits(context, params);
    return {.kind = ReductionKind::kDistinct,
            .create_reduction = create_factory<DistinctReduction>(params),
            .result_count = estimate_rescored_count(context, 2 * limits.k),
            .query_bytes = limits.bytes() + 2 * limits.k * LabelTable::kLabelBytes,
            .has_rising_threshold = true};
  }

  DistinctReduction(const WorkerContext& worker, const Params& params)
      : SelectionReduction(worker, select_limits(worker.context, params), params.threshold),
        k_(params.k),
        max_results_(params.max_results),
        on_results_(params.on_results),
        improved_(scratch_.allocate_filled(batch_.count, false)),
        label_tables_(batch_.count),
        merged_tables_(shared_ && !worker.leader ? batch_.count : 0),
        leader_(worker.leader ? static_cast<DistinctReduction&>(*worker.leader) : *this) {}

  void merge_results(size_t q) override {
    if (!shared_) return;
    merge_into_leader(q);
    label_tables_[q] = {};
  }

  void output_results(size_t q) override {
    const std::span matches =
        sort_labels(std::exchange(shared_ ? merged_tables_[q] : label_tables_[q], {}));
    context_.count_results(matches.size(), max_results_);
    on_results_(batch_.query_index(q), matches);
  }

 private:
  static BufferLimits select_limits(const SearchContext& context, const Params& params) {
    const size_t expected_labels = params.k == SIZE_MAX ? 64 : params.k;
    BufferLimits limits(context, expected_labels);
    // Only rescoring raises the threshold here, so it starts sooner than for a plain top-k.
    limits.rescore_limit = std::min(limits.rescore_limit, expected_labels + 8);
    return limits;
  }

  std::span<const ScoredItem> sort_labels(const LabelTable& table) {
    sorted_.resize(2 * table.size());
    std::ranges::transform(table.entries(), sorted_.begin(), &LabelTable::Entry::match);
    const std::span matches(sorted_.data(), table.size());
    return matches.first(sort_top_k(matches, k_, matches.data() + matches.size(),
                                    [this] { context_.progress.poll(); }));
  }

  void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                      size_t count) override {
    FilteredMatches filtered;
    filter_.select(q, positions, signed_scores, count, thresholds_[q], filtered);
    for (size_t i = 0; i < filtered.count; ++i) {
      label_tables_[q].insert_or_improve(
          {context_.filter.labels[filtered.rows[i]], filtered.matches[i]});
    }
    improved_[q] |= filtered.count > 0;
    if (label_tables_[q].size() / 2 >= k_) publish_results(q);
  }

  void apply_bounds(size_t q, CandidateList& list, size_t seen_count) override {
    if (label_tables_[q].size() == 0) return;
    // Candidates that were already tested need a new test only if some label has improved.
    if (std::exchange(improved_[q], false)) seen_count = 0;
    // Caches the last label's threshold, because rows with one label are often adjacent.
    int64_t label = label_tables_[q].entries()[0].label;
    float approximate_threshold = thresholds_.score_map(q).to_approximate_threshold(
        label_tables_[q].entries()[0].match.signed_score);
    for (size_t first = seen_count; first < list.size; first += kBlockRows) {
      // A separate loop lets these random reads overlap.
      int64_t labels[kBlockRows];
      const size_t count = std::min(kBlockRows, list.size - first);
      for (size_t i = 0; i < count; ++i)
        labels[i] = context_.filter.labels[batch_.positions.get_row(list.positions[first + i])];
      float* upper = list.upper + first;
      for (size_t i = 0; i < count; ++i) {
        if (labels[i] != label) {
          const LabelTable::Entry* entry = label_tables_[q].find(labels[i]);
          if (!entry) continue;
          label = labels[i];
          approximate_threshold =
              thresholds_.score_map(q).to_approximate_threshold(entry->match.signed_score);
        }
        upper[i] = upper[i] < approximate_threshold ? kDropped : upper[i];
      }
    }
  }

  void publish_results(size_t q) override {
    if (k_ == SIZE_MAX) return;  // Without a limit k, results never raise the threshold.
    shared_ ? merge_into_leader(q) : truncate_to_k(q, label_tables_[q]);
  }

  void merge_into_leader(size_t q) {
    const std::lock_guard lock(shared_[q].mutex);
    LabelTable& merged = leader_.merged_tables_[q];
    for (const LabelTable::Entry& entry : label_tables_[q].entries())
      merged.insert_or_improve(entry);
    truncate_to_k(q, merged);
    label_tables_[q].erase_if([&](const auto& entry) { return !merged.find(entry.label); });
    thresholds_.synchronize(q);
  }

  void truncate_to_k(size_t q, LabelTable& table) {
    if (table.size() < k_) return;
    const ScoredItem kth_best = sort_labels(table).back();
    table.erase_if([&](const auto& entry) { return ranks_before(kth_best, entry.match); });
    thresholds_.raise(q, kth_best.signed_score);
  }

  const size_t k_, max_results_;
  const ResultCallback& on_results_;
  bool* const improved_;
  std::vector<LabelTable> label_tables_, merged_tables_;
  DistinctReduction& leader_;
  std::vector<ScoredItem> sorted_;
};

}  // namespace exactknn
