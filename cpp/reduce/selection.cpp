#include "reduce/selection.h"

namespace exactknn {

namespace {

// Whether a candidate will probably exceed the threshold. Quantization errors mostly cancel, so the
// true score is usually near the middle of its interval.
bool is_promising(float lower, float upper, float approximate_threshold) {
  return 0.5f * (lower + upper) > approximate_threshold;
}

}  // namespace

BufferLimits::BufferLimits(const SearchContext& context, size_t requested_k) : k(requested_k) {
  // Rescoring k rows early is profitable once it avoids buffering several times as many. Longer
  // rows cost more to rescore, so they need a larger multiple.
  const Vectors& vectors = context.items.vectors;
  const size_t result_count = std::min(k, vectors.rows),
               break_even_count = result_count * (vectors.row_bytes() / 256);
  rescore_limit = std::clamp(break_even_count, 3 * result_count, 3 * result_count + 3072) + 48;
  const size_t reserve =
      result_count + std::max<size_t>(208, 8192 / std::max<size_t>(context.queries.count, 1));
  capacity = round_up(std::min(rescore_limit + reserve, vectors.rows + 1), kMaxLanes);
}

size_t estimate_rescored_count(const SearchContext& context, size_t k) {
  // After a cursor the threshold is lower, where scores are denser. The cursor's rank is unknown.
  const size_t assumed_cursor_rank = std::min<size_t>(context.items.vectors.rows / 100, 1000);
  return k + (context.filter.cursor_scores ? assumed_cursor_rank : 0);
}

SelectionReduction::SelectionReduction(const WorkerContext& worker, const BufferLimits& limits,
                                       double threshold)
    : Reduction(worker, threshold),
      limits_(limits),
      k_per_worker_(shared_ ? limits.k / worker.worker_count + 1 : limits.k) {}

void SelectionReduction::set_score_maps(const ScoreMap* score_maps) {
  Reduction::set_score_maps(score_maps);
  if (!score_maps) return;
  if (!states_) {
    const size_t capacity = limits_.allocated_size();
    states_ = scratch_.allocate<QueryState>(batch_.count);
    selected_positions_ = scratch_.allocate<uint32_t>(capacity);
    for (size_t q = 0; q < batch_.count; ++q) {
      float* bounds = scratch_.allocate<float>(2 * capacity);
      states_[q].list = {bounds, bounds + capacity, scratch_.allocate<uint32_t>(capacity), 0};
    }
  }
  for (size_t q = 0; q < batch_.count; ++q) {
    QueryState& state = states_[q];
    state.prune_at_size = static_cast<uint32_t>(std::min(2 * limits_.k + 16, limits_.capacity));
    state.filtered_count = state.promising_count = state.backoff_count = 0;
    state.cursor_threshold =
        filter_.has_effective_cursor(q)
            ? score_maps[q].to_approximate_threshold(filter_.cursor(q).signed_score)
            : kInfinity32;
  }
}

void SelectionReduction::add_candidates(size_t q, CandidateSpan candidates) {
  CandidateList& list = states_[q].list;
  for (size_t i = 0; i < candidates.count; i += 8) {
    std::memcpy(list.lower + list.size + i, candidates.lower + i, 32);
    std::memcpy(list.upper + list.size + i, candidates.upper + i, 32);
    std::memcpy(list.positions + list.size + i, candidates.positions + i, 32);
  }
  list.size += static_cast<uint32_t>(candidates.count);
  if (rescores_eagerly_) {
    for (size_t i = 0; i < candidates.count; ++i)
      states_[q].promising_count +=
          is_promising(candidates.lower[i], candidates.upper[i], thresholds_.approximate()[q]) &
          (candidates.upper[i] < states_[q].cursor_threshold);
    if (states_[q].promising_count > limits_.k / 4 + states_[q].backoff_count &&
        thresholds_[q] > -kInfinity)
      rescore_promising(q);
  }
  if (list.size >= states_[q].prune_at_size) shrink_candidates(q);
}

// Removes the new candidates that fail the filter. A candidate that may rank before the cursor is
// kept, but its lower bound becomes -inf, so that it cannot raise the threshold.
void SelectionReduction::filter_new_candidates(size_t q) {
  const QueryState state = states_[q];
  const CandidateList& list = state.list;
  if (const uint32_t own_position = batch_.own_position(q);
      own_position != ScheduledQuery::kNoPosition && filter_.rejects_only_own_row() &&
      !filter_.has_cursors()) {
    // A fast path. In a k-NN graph of low-dimensional rows, the general loop would take 20% of the
    // time.
    const uint32_t* end = list.positions + list.size;
    const uint32_t* found =
        std::find<const uint32_t*>(list.positions + state.filtered_count, end, own_position);
    if (found != end) {
      list.lower[found - list.positions] = -kInfinity32;
      list.upper[found - list.positions] = kDropped;
    }
    return;
  }
  filter_.prefetch(q, {list.positions + state.filtered_count, list.positions + list.size});
  uint32_t kept_count = state.filtered_count;
  for (uint32_t i = kept_count; i < list.size; ++i) {
    const float lower = list.lower[i], upper = list.upper[i];
    const uint32_t position = list.positions[i];
    list.lower[kept_count] = upper >= state.cursor_threshold ? -kInfinity32 : lower;
    list.upper[kept_count] = upper;
    list.positions[kept_count] = position;
    kept_count += !filter_.can_reject_rows() || filter_.passes(q, position);
  }
  states_[q].list.size = kept_count;
}

void SelectionReduction::prune_candidates(size_t q) {
  CandidateList& list = states_[q].list;
  if (filter_.can_reject_rows() || filter_.has_cursors()) filter_new_candidates(q);
  apply_bounds(q, list, states_[q].filtered_count);
  context_.kernels.filter_candidates(list, thresholds_.approximate()[q], 0, nullptr);
  states_[q].filtered_count = list.size;
}

// Rescores about `count` candidates with the highest upper bounds. Their exact scores raise the
// threshold by the width of their intervals.
void SelectionReduction::rescore_best(size_t q, size_t count) {
  CandidateList& list = states_[q].list;
  const float min_upper_bound = context_.kernels.estimate_kth_largest(
      list.upper, list.size, std::min<size_t>(count, list.size));
  rescore(q, {selected_positions_,
              context_.kernels.filter_candidates(list, thresholds_.approximate()[q],
                                                 min_upper_bound, selected_positions_)});
  publish_results(q);
  context_.kernels.filter_candidates(list, thresholds_.approximate()[q], 0, nullptr);
  states_[q].filtered_count = list.size;
}

void SelectionReduction::rescore_promising(size_t q) {
  prune_candidates(q);
  CandidateList& list = states_[q].list;
  size_t count = 0;
  for (size_t i = 0; i < list.size; ++i) {
    if (!is_promising(list.lower[i], list.upper[i], thresholds_.approximate()[q])) continue;
    selected_positions_[count++] = list.positions[i];
    list.upper[i] = kDropped;
  }
  rescore(q, {selected_positions_, count});
  if (count > 0) publish_results(q);
  context_.kernels.filter_candidates(list, thresholds_.approximate()[q], 0, nullptr);
  states_[q].filtered_count = list.size, states_[q].promising_count = 0;
  // Backs off if few of the promising candidates passed the filter and the pruning.
  states_[q].backoff_count =
      count > limits_.k / 4 ? states_[q].backoff_count / 2 : 2 * states_[q].backoff_count + 2;
}

void SelectionReduction::rescore_all(size_t q) {
  CandidateList& list = states_[q].list;
  rescore(q, {list.positions, list.size});
  states_[q].filtered_count = list.size = 0;
}

void SelectionReduction::shrink_candidates(size_t q) {
  const CandidateList& list = states_[q].list;
  prune_candidates(q);
  if (list.size > limits_.rescore_limit) rescore_best(q, round_up(k_per_worker_, 8));
  if (list.size > (limits_.rescore_limit + limits_.capacity) / 2) rescore_all(q);
  states_[q].prune_at_size =
      static_cast<uint32_t>(std::min(2 * list.size + limits_.k + 16, limits_.capacity));
  if (list.size >= states_[q].prune_at_size) rescore_all(q);
}

void SelectionReduction::tighten_threshold(size_t q) {
  if (!states_ || states_[q].list.size == 0) return;
  const QueryState& state = states_[q];
  if (state.filtered_count < state.list.size) prune_candidates(q);
  if (state.list.size > limits_.k + limits_.k / 2 + 4) rescore_best(q, round_up(limits_.k, 8));
}

void SelectionReduction::flush_candidates(size_t q) {
  if (!states_ || states_[q].list.size == 0) return;
  const CandidateList& list = states_[q].list;
  if (states_[q].filtered_count < list.size || shared_) prune_candidates(q);
  // Rescores the best candidates first, in growing rounds, for as long as a round costs less than
  // the rows that it may prune.
  const size_t round_overhead = 8 + 1024 / context_.items.vectors.dim;
  for (size_t count = round_up(k_per_worker_, 8); list.size > count + count / 4 + round_overhead;
       count = round_up(std::max(count / 2, size_t{list.size} / 3) + 1, 8)) {
    rescore_best(q, count);
  }
  rescore_all(q);
}

}  // namespace exactknn
