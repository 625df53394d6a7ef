#include "reduce/speculative_top_k.h"

#include <bit>
#include <numeric>

namespace exactknn {
namespace {

// An interval allows for quantization errors that all point one way. Real ones are nearly
// independent, so a score deviates from the midpoint by about 1 / sqrt(dim) of the half width.
constexpr double kGuessDeviations = 2.5;

// The rows of one window stay in the cache while all queries of the batch rescore them.
constexpr size_t kWindowBytes = 1 << 20;
// Rescoring by window pays if each row is a candidate of this many queries, on average.
constexpr size_t kMinQueriesPerRow = 1;

}  // namespace

ReductionSpec SpeculativeTopKReduction::create_spec(const SearchContext& context,
                                                    const Params& params) {
  ReductionSpec spec = TopKReduction::create_spec(context, params);
  spec.kind = ReductionKind::kSpeculativeTopK;
  spec.create_reduction = create_factory<SpeculativeTopKReduction>(params);
  spec.query_bytes += sizeof(double);
  return spec;
}

SpeculativeTopKReduction::SpeculativeTopKReduction(const WorkerContext& worker,
                                                   const Params& params)
    : TopKReduction(worker, params),
      params_(params),
      guess_fraction_(static_cast<float>(
          0.5 * std::max(1 - kGuessDeviations / std::sqrt(context_.items.vectors.dim), 0.0))),
      guesses_(scratch_.allocate_filled(batch_.count, -kInfinity)),
      estimates_(scratch_.allocate<float>(params.limits.allocated_size())) {
  for (size_t q = 0; q < batch_.count && !params.initial_guesses.empty(); ++q)
    raise_to_guess(q, params.initial_guesses[batch_.query_index(q)]);
}

void SpeculativeTopKReduction::raise_to_guess(size_t q, double guess) {
  if (guess > thresholds_[q]) thresholds_.raise(q, guesses_[q] = guess);
}

void SpeculativeTopKReduction::apply_bounds(size_t q, CandidateList& list, size_t seen_count) {
  // Only the leader verifies, so workers that share a query must have no guesses of their own.
  if (shared_) return TopKReduction::apply_bounds(q, list, seen_count);
  const size_t k = params_.limits.k, count = list.size;
  if (count < k) return;
  const float *lower = list.lower, *upper = list.upper, fraction = guess_fraction_;
  float* const estimates = estimates_;
  for (size_t i = 0; i < count; ++i) {
    const float estimate = lower[i] + fraction * (upper[i] - lower[i]);
    estimates[i] = estimate > lower[i] ? estimate : lower[i];  // An infinite interval gives NaN.
  }
  raise_to_guess(q, thresholds_.score_map(q).to_min_signed_score(
                        context_.kernels.estimate_kth_largest(estimates, count, k)));
}

void SpeculativeTopKReduction::raise_threshold_eagerly(size_t q) {
  shared_ ? TopKReduction::raise_threshold_eagerly(q) : prune_candidates(q);
}

void SpeculativeTopKReduction::tighten_threshold(size_t q) {
  if (shared_) return TopKReduction::tighten_threshold(q);
  if (has_candidate_lists()) prune_candidates(q);
}

void SpeculativeTopKReduction::flush_batch() {
  if (shared_ || !has_candidate_lists()) return;
  size_t candidate_count = 0;
  for (size_t q = 0; q < batch_.count; ++q) {
    prune_candidates(q);
    candidate_count += get_candidates(q).size;
  }
  const size_t window_rows =
      std::max(kWindowBytes / context_.items.vectors.row_bytes(), kBlockRows);
  if (candidate_count >= kMinQueriesPerRow * batch_.positions.count)
    rescore_by_window(static_cast<size_t>(std::bit_width(window_rows) - 1));
}

// Rescores all candidates, for one window of 2^window_shift positions at a time.
void SpeculativeTopKReduction::rescore_by_window(size_t window_shift) {
  const size_t window_count = (batch_.positions.count >> window_shift) + 1;
  std::vector<uint32_t> offsets(window_count + 1), unsorted;
  for (size_t q = 0; q < batch_.count; ++q) {  // A counting sort of each list.
    const CandidateList& list = get_candidates(q);
    unsorted.assign(list.positions, list.positions + list.size);
    std::ranges::fill(offsets, 0);
    for (const uint32_t position : unsorted) ++offsets[(position >> window_shift) + 1];
    std::inclusive_scan(offsets.begin(), offsets.end(), offsets.begin());
    for (const uint32_t position : unsorted)
      list.positions[offsets[position >> window_shift]++] = position;
  }
  std::vector<uint32_t> rescored_counts(batch_.count);
  for (size_t window = 0; window < window_count; ++window) {
    for (size_t q = 0; q < batch_.count; ++q) {
      const CandidateList& list = get_candidates(q);
      const uint32_t first = rescored_counts[q];
      uint32_t end = first;
      // The kernel scores eight rows in the time of one.
      while (end < list.size && list.positions[end] >> window_shift <= window) end += 8;
      rescored_counts[q] = end = std::min(end, list.size);
      rescore(q, {list.positions + first, list.positions + end});
    }
    context_.progress.poll();
  }
  for (size_t q = 0; q < batch_.count; ++q) clear_candidates(q);
}

void SpeculativeTopKReduction::output_results(size_t q) {
  const std::span<const ScoredItem> matches = get_matches(q);
  if (guesses_[q] == -kInfinity ||
      (matches.size() == params_.limits.k && matches.back().signed_score >= guesses_[q])) {
    TopKReduction::output_results(q);
  } else {
    params_.is_unverified[batch_.query_index(q)] = true;
  }
}

}  // namespace exactknn
