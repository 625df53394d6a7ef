// Counts the rows that rank before each of a query's targets.
//
// The pruning threshold is the signed score of the worst target. A row whose interval lies entirely
// between two targets is counted without being rescored.
#pragma once

#include "reduce/reduction.h"

namespace exactknn {

class RankReduction final : public Reduction {
 public:
  // The arrays are [query][width]. Workers add to `ranks`, so the caller must initialize it.
  struct Params {
    const int64_t* ids;
    const double* scores;
    size_t width;
    int64_t* ranks;
  };

  static ReductionSpec create_spec(const SearchContext& context, const Params& params) {
    // This assumes that the targets rank near the top, where few rows have similar scores. If they
    // do not, the scan escalates to a finer screen.
    return {.kind = ReductionKind::kRank,
            .create_reduction = create_factory<RankReduction>(params),
            .result_count = context.items.vectors.rows / 200 + params.width,
            .query_bytes = RescoreQueue::kQueryBytes + params.width * sizeof(Target)};
  }

  RankReduction(const WorkerContext& worker, const Params& params)
      : Reduction(worker),
        width_(params.width),
        ranks_(params.ranks),
        rescore_queue_(worker),
        targets_(scratch_.allocate<std::span<Target>>(batch_.count)) {
    for (size_t q = 0; q < batch_.count; ++q) {
      Target* targets = scratch_.allocate<Target>(width_);
      size_t count = 0;
      for (size_t column = 0; column < width_; ++column) {
        const size_t index = batch_.query_index(q) * width_ + column;
        if (params.ids[index] == kMissing) continue;
        targets[count++] = {
            {context_.metric.to_signed_score(params.scores[index]), params.ids[index]}, column};
      }
      targets_[q] = {targets, count};
      std::ranges::sort(targets_[q], ranks_before, &Target::item);
      thresholds_.raise(q, count ? targets[count - 1].item.signed_score : kInfinity);
    }
  }

  void set_score_maps(const ScoreMap* score_maps) override {
    Reduction::set_score_maps(score_maps);
    for (size_t q = 0; score_maps && q < batch_.count; ++q) {
      for (Target& target : targets_[q]) {
        target.upper_threshold = score_maps[q].to_upper_threshold(target.item.signed_score);
        target.lower_threshold = score_maps[q].to_approximate_threshold(target.item.signed_score);
      }
      // Without a filter, the screen itself counts the rows that rank before the best target.
      if (!filter_.can_reject_rows() && !targets_[q].empty())
        thresholds_.upper()[q].approximate_score = targets_[q][0].upper_threshold;
    }
  }

  void add_candidates(size_t q, CandidateSpan candidates) override {
    const std::span targets = targets_[q];
    if (targets.empty()) return;
    const auto needs_rescoring = [&](size_t i) {
      if (!filter_.passes(q, candidates.positions[i])) return false;
      // Infinite thresholds may be out of order, so the binary search is only a guess, which the
      // test after it verifies.
      size_t next = 0;
      for (size_t end = targets.size(); next < end;) {
        const size_t middle = (next + end) / 2;
        candidates.lower[i] > targets[middle].upper_threshold ? end = middle : next = middle + 1;
      }
      if (next > 0 && candidates.upper[i] >= targets[next - 1].lower_threshold) return true;
      if (next < targets.size()) ++targets[next].preceding_count;
      return false;
    };
    rescore(q, rescore_queue_.add(q, candidates, needs_rescoring));
  }

  void flush_candidates(size_t q) override { rescore(q, rescore_queue_.drain(q)); }

  void merge_results(size_t q) override {
    int64_t rank = thresholds_.upper()[q].exceeded_count;
    for (const Target& target : targets_[q]) {
      rank += target.preceding_count;
      __atomic_fetch_add(&ranks_[batch_.query_index(q) * width_ + target.column], rank,
                         __ATOMIC_RELAXED);
    }
  }

 private:
  struct Target {
    ScoredItem item;
    size_t column;
    // In the screen's units. A row certainly ranks before the target if its lower bound exceeds
    // `upper_threshold`, and certainly after it if its upper bound is below `lower_threshold`.
    float upper_threshold = 0, lower_threshold = 0;
    int64_t preceding_count = 0;  // The rows that rank between the previous target and this one.
  };

  void collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                      size_t count) override {
    FilteredMatches filtered;
    filter_.select(q, positions, signed_scores, count, thresholds_[q], filtered);
    for (size_t i = 0; i < filtered.count; ++i) {
      const auto next =
          std::ranges::upper_bound(targets_[q], filtered.matches[i], ranks_before, &Target::item);
      if (next != targets_[q].end()) ++next->preceding_count;
    }
  }

  const size_t width_;
  int64_t* const ranks_;
  RescoreQueue rescore_queue_;
  std::span<Target>* const targets_;
};

}  // namespace exactknn
