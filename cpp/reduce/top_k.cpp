#include "reduce/top_k.h"

namespace exactknn {

ReductionSpec TopKReduction::create_spec(const SearchContext& context, const Params& params) {
  const size_t k = params.limits.k;
  return {.kind = ReductionKind::kTopK,
          .create_reduction = create_factory<TopKReduction>(params),
          .result_count = estimate_rescored_count(context, k),
          .query_bytes = params.limits.bytes() + sizeof(ResultBuffer) +
                         2 * get_capacity(k) * sizeof(ScoredItem),
          .has_rising_threshold = true};
}

TopKReduction::TopKReduction(const WorkerContext& worker, const Params& params)
    : SelectionReduction(worker, params.limits),
      k_(params.limits.k),
      capacity_(std::min(get_capacity(k_), batch_.positions.count)),
      on_results_(params.on_results),
      matches_(scratch_.allocate<ResultBuffer>(batch_.count)),
      sort_buffer_(scratch_.allocate<ScoredItem>(capacity_)) {
  ScoredItem* values = scratch_.allocate<ScoredItem>(batch_.count * capacity_);
  for (size_t q = 0; q < batch_.count; ++q) matches_[q] = {values + q * capacity_};
}

void TopKReduction::update_kth_best(size_t q, ScoredItem kth_best) {
  if (ranks_before(kth_best, matches_[q].kth_best)) matches_[q].kth_best = kth_best;
  thresholds_.raise(q, kth_best.signed_score);
}

bool TopKReduction::can_affect_results(size_t q, ScoredItem match) const {
  return SelectionReduction::can_affect_results(q, match) &&
         !ranks_before(matches_[q].kth_best, match);
}

void TopKReduction::apply_bounds(size_t q, CandidateList& list, size_t) {
  if (list.size < k_) return;
  thresholds_.raise(q, thresholds_.score_map(q).to_min_signed_score(
                           context_.kernels.estimate_kth_largest(list.lower, list.size, k_)));
}

void TopKReduction::collect_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                                   size_t count) {
  FilteredMatches filtered;
  filter_.select(q, positions, signed_scores, count, thresholds_[q], filtered);
  ResultBuffer& matches = matches_[q];
  if (filtered.count == 0) return;
  if (k_ <= kMaxInsertedK) {
    const std::span<const ScoredItem> new_matches(filtered.matches, filtered.count);
    if (!try_insert_by_rank(matches, new_matches)) insert(matches, new_matches);
    if (matches.size == k_) update_kth_best(q, matches.values[k_ - 1]);
    return;
  }
  std::copy_n(filtered.matches, filtered.count, matches.values + matches.size);
  matches.size += filtered.count;
  matches.is_sorted = false;
  if (matches.size >= 2 * k_) truncate_to_k(q);
}

void TopKReduction::insert(ResultBuffer& matches, std::span<const ScoredItem> new_matches) const {
  ScoredItem* const values = matches.values;
  size_t size = matches.size;
  for (const ScoredItem& match : new_matches) {
    if (size == k_ && !ranks_before(match, values[size - 1])) continue;
    size += size < k_;
    insert_sorted(values, size - 1, match);
  }
  matches.size = size;
}

// A branch-free alternative to insertion, which mispredicts once for each match. It computes the
// rank of every match in float32. Returns false, and changes nothing, if there are too few new
// matches to benefit, or if any of the best k tie in float32.
bool TopKReduction::try_insert_by_rank(ResultBuffer& matches,
                                       std::span<const ScoredItem> new_matches) const {
  if (new_matches.size() < 4) return false;
  constexpr size_t kCapacity = round_up(kMaxInsertedK + kBlockRows, 2 * kMaxLanes);
  const size_t count = matches.size + new_matches.size(), kept_count = std::min(count, k_);
  ScoredItem merged[kCapacity];
  std::ranges::copy(new_matches, std::copy_n(matches.values, matches.size, merged));
  float signed_scores[kCapacity] = {};
  for (size_t i = 0; i < count; ++i) signed_scores[i] = static_cast<float>(merged[i].signed_score);
  uint32_t ranks[kCapacity], index_by_rank[kMaxInsertedK + 1], used_ranks = 0;
  context_.kernels.count_greater(signed_scores, count, ranks);
  size_t ranked_count = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const size_t rank = std::min<size_t>(ranks[i], kept_count);
    index_by_rank[rank] = i, used_ranks |= 1u << rank, ranked_count += rank < kept_count;
  }
  if (ranked_count != kept_count || std::countr_one(used_ranks) < static_cast<int>(kept_count))
    return false;
  for (size_t rank = 0; rank < kept_count; ++rank)
    matches.values[rank] = merged[index_by_rank[rank]];
  matches.size = kept_count;
  return true;
}

void TopKReduction::truncate_to_k(size_t q) {
  ResultBuffer& matches = matches_[q];
  matches.size = sort_top_k({matches.values, matches.size}, k_, sort_buffer_,
                            [this] { context_.progress.poll(); });
  matches.is_sorted = true;
  if (matches.size == k_) update_kth_best(q, matches.values[k_ - 1]);
}

void TopKReduction::publish_results(size_t q) {
  ResultBuffer& matches = matches_[q];
  if (!matches.is_sorted) truncate_to_k(q);
  if (!shared_) return;
  SharedQueryState& shared = shared_[q];
  const std::lock_guard lock(shared.mutex);
  shared.merge({matches.values, std::exchange(matches.size, 0)}, k_);
  if (shared.matches.size() == k_) update_kth_best(q, shared.matches.back());
  thresholds_.synchronize(q);
}

std::span<const ScoredItem> TopKReduction::get_matches(size_t q) const {
  return shared_ ? std::span(shared_[q].matches) : std::span(matches_[q].values, matches_[q].size);
}

void TopKReduction::output_results(size_t q) { on_results_(batch_.query_index(q), get_matches(q)); }

}  // namespace exactknn
