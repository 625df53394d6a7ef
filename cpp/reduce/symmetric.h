// Finds the nearest neighbors of all items, from about half of the pairs.
//
// Scores are symmetric, so when a query is scored against a later row, the same score can update
// that row's neighbor list. The driver scans in phases, from the last positions to the first. The
// queries of a phase scan each other, and the rows of the finished phases. The k-th best score in a
// finished row's list is that row's threshold for further updates.
#pragma once

#include "reduce/top_k.h"

namespace exactknn {

// The neighbor list of each position. The lists are stored in the search's output arrays, with
// signed scores in place of scores.
class NeighborLists {
 public:
  NeighborLists(size_t position_count, size_t k, const Centering& centering, int64_t* ids,
                double* signed_scores)
      : k_(k),
        centering_(centering),
        ids_(ids),
        signed_scores_(signed_scores),
        first_active_position_(position_count),
        query_indices_(position_count),
        thresholds_(round_up(position_count, kBlockRows)),
        locks_(position_count) {
    for (std::atomic<float>& threshold : thresholds_)
      threshold.store(kInfinity32, std::memory_order_relaxed);
  }

  // Fills a list with the results of its row's own scan.
  void initialize(size_t query_index, std::span<const ScoredItem> matches) {
    for (size_t i = 0; i < k_; ++i) {
      ids_[query_index * k_ + i] = i < matches.size() ? matches[i].id : kMissing;
      signed_scores_[query_index * k_ + i] =
          i < matches.size() ? matches[i].signed_score : -kInfinity;
    }
  }

  // Lets the initialized lists of a finished phase accept insertions. No scan may be running.
  void activate(std::span<const ScheduledQuery> query_order) {
    for (const ScheduledQuery& query : query_order) {
      query_indices_[query.position] = query.query_index;
      publish_threshold(query.position);
    }
    first_active_position_ = query_order.front().position;
  }

  bool has_active_list(size_t block) const {
    return (block + 1) * kBlockRows > first_active_position_;
  }
  // In the units of ScoreMap::to_row_threshold. It is infinite until the list is active.
  float threshold(size_t position) const {
    return thresholds_[position].load(std::memory_order_relaxed);
  }

  void insert(uint32_t position, ScoredItem match) {
    const float row_threshold = threshold(position);
    if (row_threshold == kInfinity32 || to_row_threshold(match.signed_score) < row_threshold)
      return;
    while (locks_[position].exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    int64_t* ids = ids_ + query_indices_[position] * k_;
    double* signed_scores = signed_scores_ + query_indices_[position] * k_;
    const auto precedes = [&](size_t i) {
      return ids[i] == kMissing || ranks_before(match, {signed_scores[i], ids[i]});
    };
    if (precedes(k_ - 1)) {
      const size_t slot = open_sorted_slot(k_ - 1, precedes, [&](size_t i) {
        ids[i] = ids[i - 1], signed_scores[i] = signed_scores[i - 1];
      });
      ids[slot] = match.id, signed_scores[slot] = match.signed_score;
      publish_threshold(position);
    }
    locks_[position].store(false, std::memory_order_release);
  }

  double scale() const { return centering_.scale; }

 private:
  float to_row_threshold(double signed_score) const {
    return ScoreMap::to_row_threshold(signed_score, centering_.metric.is_euclidean,
                                      centering_.scale);
  }
  void publish_threshold(size_t position) {
    thresholds_[position].store(
        to_row_threshold(signed_scores_[query_indices_[position] * k_ + k_ - 1]),
        std::memory_order_relaxed);
  }

  const size_t k_;
  const Centering& centering_;
  int64_t* const ids_;
  double* const signed_scores_;
  size_t first_active_position_;
  std::vector<uint32_t> query_indices_;
  std::vector<std::atomic<float>> thresholds_;
  std::vector<std::atomic<bool>> locks_;
};

class SymmetricReduction final : public TopKReduction {
 public:
  // It writes the k results of query q to ids[q * k] and scores[q * k] onwards. Requires codes.
  struct Params {
    Params(const SearchContext& context, size_t k, int64_t* ids, double* scores)
        : lists(context.items.vectors.rows, k, context.items.codes->contents().centering, ids,
                scores),
          top_k{BufferLimits(context, k), initialize_list} {}
    Params(const Params&) = delete;

    NeighborLists lists;
    const ResultCallback initialize_list = [this](size_t query_index,
                                                  std::span<const ScoredItem> matches) {
      lists.initialize(query_index, matches);
    };
    const TopKReduction::Params top_k;
  };

  // The search leaves signed scores in the output, which the caller must convert.
  static ReductionSpec create_spec(const SearchContext& context, Params& params) {
    return {.kind = ReductionKind::kSymmetric,
            .create_reduction = create_factory<SymmetricReduction>(params),
            .result_count = params.top_k.limits.k,
            .query_bytes = TopKReduction::create_spec(context, params.top_k).query_bytes +
                           RescoreQueue::kQueryBytes,
            .has_rising_threshold = true,
            .coverage = PairCoverage::kSymmetric,
            .finish_phase = [&params](std::span<const ScheduledQuery> queries) {
              params.lists.activate(queries);
            }};
  }

  SymmetricReduction(const WorkerContext& worker, Params& params)
      : TopKReduction(worker, params.top_k),
        lists_(params.lists),
        rescore_queue_(worker),
        threshold_maps_(scratch_.allocate<LinearThresholdMap>(batch_.count)) {}

  void set_score_maps(const ScoreMap* score_maps) override {
    TopKReduction::set_score_maps(score_maps);
    for (size_t q = 0; score_maps && q < batch_.count; ++q)
      threshold_maps_[q] = score_maps[q].linearize(lists_.scale());
  }

  RowThresholds row_thresholds(size_t block) override {
    if (!lists_.has_active_list(block)) return {};
    for (size_t i = 0; i < kBlockRows; ++i)
      block_thresholds_[i] = lists_.threshold(block * kBlockRows + i);
    return {block_thresholds_, threshold_maps_};
  }

  void add_candidates(size_t q, CandidateSpan candidates) override {
    const LinearThresholdMap threshold_map = threshold_maps_[q];
    rescore_for_rows(q, rescore_queue_.add(q, candidates, [&](size_t i) {
      return candidates.upper[i] >=
             threshold_map.slope * lists_.threshold(candidates.positions[i]) + threshold_map.base;
    }));
    TopKReduction::add_candidates(q, candidates);
  }

  void add_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                  size_t count) override {
    insert_into_row_lists(q, positions, signed_scores, count);
    TopKReduction::add_scored(q, positions, signed_scores, count);
  }

  void flush_candidates(size_t q) override {
    rescore_for_rows(q, rescore_queue_.drain(q));
    TopKReduction::flush_candidates(q);
  }

 private:
  // A match that is too low for the query may still enter the list of its row.
  bool can_affect_results(size_t, ScoredItem) const override { return true; }

  void rescore_for_rows(size_t q, std::span<const uint32_t> positions) {
    rescorer_.rescore(q, positions,
                      [&](const uint32_t* block, const double* signed_scores, size_t count) {
                        insert_into_row_lists(q, block, signed_scores, count);
                      });
  }

  void insert_into_row_lists(size_t q, const uint32_t* positions, const double* signed_scores,
                             size_t count) {
    const int64_t id = context_.items.get_id(context_.queries.get_row(batch_.query_index(q)));
    for (size_t i = 0; i < count; ++i) lists_.insert(positions[i], {signed_scores[i], id});
  }

  NeighborLists& lists_;
  RescoreQueue rescore_queue_;
  LinearThresholdMap* const threshold_maps_;
  float block_thresholds_[kBlockRows];
};

}  // namespace exactknn
