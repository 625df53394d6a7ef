#include "driver/top_k.h"

#include "driver/driver.h"
#include "layout/principal_axes.h"
#include "plan/planner.h"
#include "plan/test_hooks.h"
#include "reduce/assign.h"
#include "reduce/distinct.h"
#include "reduce/speculative_top_k.h"
#include "reduce/symmetric.h"

namespace exactknn {
namespace {

// For a search inside another one. It counts its progress from zero, so it only polls the outer
// one.
Options create_nested_options(const SearchContext& context, const Filter& filter) {
  return {filter, context.max_threads, &context.kernels, [&](double) { context.progress.poll(); },
          context.test_hooks};
}

// Returns false, without writing anything, if the fast path does not support the norms of the
// items.
bool try_assignment(const SearchContext& context, const TopKOutput& out) {
  const std::optional<AssignmentItems> items = prepare_assignment(context);
  if (!items) return false;
  const std::vector<int64_t> undecided = assign_queries(context, *items, out.ids, out.scores);
  PlanRecorder(context, {.reduction = ReductionKind::kAssign, .thread_count = context.max_threads})
      .publish();
  if (undecided.empty()) return true;

  const Options options = create_nested_options(context, {});
  const SearchContext nested(
      context.items, {context.queries.vectors, undecided.size(), undecided.data()}, options);
  std::vector<int64_t> ids(undecided.size());
  std::vector<double> scores(undecided.size());
  run_top_k(nested, {1, ids.data(), scores.data()});
  for (size_t i = 0; i < undecided.size(); ++i) {
    out.ids[undecided[i]] = ids[i];
    out.scores[undecided[i]] = scores[i];
  }
  context.progress.set_status_flags(nested.progress.status_flags());
  return true;
}

void run_symmetric(const SearchContext& context, const TopKOutput& out) {
  SymmetricReduction::Params params(context, out.k, out.ids, out.scores);
  run_search(context, SymmetricReduction::create_spec(context, params));
  for (double& score : std::span(out.scores, context.queries.count * out.k))
    score = context.metric.to_score(score);
}

// For each query, a signed score that its k-th result very probably reaches: that of a lower rank
// among a random sample of the rows. It is empty if such a sample is not worth searching.
std::vector<double> guess_thresholds(const SearchContext& context, size_t k) {
  const Items& items = context.items;
  const AllowedRows& allowed = context.filter.allow;
  const std::optional<ThresholdSample> sample = select_threshold_sample(items, k);
  if (!sample || allowed.rows) return {};
  std::vector<int64_t> rows;
  for (const uint32_t row : sample_rows(items.vectors.rows, sample->row_count)) {
    if (!allowed.mask || allowed.mask[row]) rows.push_back(row);
  }
  const Options options =
      create_nested_options(context, {.allow = {.rows = rows}, .exclude = context.filter.exclude});
  std::vector<int64_t> ids(context.queries.count * sample->rank);
  std::vector<double> scores(ids.size()), guesses(context.queries.count);
  run_top_k(SearchContext(items, context.queries, options),
            {sample->rank, ids.data(), scores.data()});
  for (size_t q = 0; q < guesses.size(); ++q)
    guesses[q] = context.metric.to_signed_score(scores[(q + 1) * sample->rank - 1]);
  return guesses;
}

void run_speculative(const SearchContext& context, const TopKReduction::Params& params) {
  const std::vector<double> guesses = guess_thresholds(context, params.limits.k);
  std::vector<uint8_t> is_unverified(context.queries.count);
  const SpeculativeTopKReduction::Params speculative_params{params, guesses, is_unverified};
  run_search(context, SpeculativeTopKReduction::create_spec(context, speculative_params));
  ReductionSpec retry = TopKReduction::create_spec(context, params);
  for (uint32_t q = 0; q < is_unverified.size(); ++q) {
    if (is_unverified[q]) retry.query_subset.push_back({q});
  }
  if (!retry.query_subset.empty()) run_search(context, retry);
}

}  // namespace

void run_top_k(const SearchContext& context, const TopKOutput& out) {
  if (out.k == 0) return context.validate_queries();
  const ReductionKind kind = select_top_k_reduction(context, out.k);
  if (kind == ReductionKind::kSymmetric) return run_symmetric(context, out);
  if (kind == ReductionKind::kAssign && try_assignment(context, out)) return;

  // It captures only two references, so that std::function does not allocate.
  const ResultCallback write_results =
      [&out, &metric = context.metric](size_t query_index, std::span<const ScoredItem> matches) {
        for (size_t i = 0, index = query_index * out.k; i < out.k; ++i, ++index) {
          const ScoredItem match =
              i < matches.size() ? matches[i] : ScoredItem{-kInfinity, kMissing};
          out.ids[index] = match.id;
          out.scores[index] = metric.to_score(match.signed_score);
        }
      };
  if (kind == ReductionKind::kDistinct) {
    const DistinctReduction::Params params{out.k, -kInfinity, SIZE_MAX, write_results};
    run_search(context, DistinctReduction::create_spec(context, params));
  } else {
    const TopKReduction::Params params{BufferLimits(context, out.k), write_results};
    if (kind == ReductionKind::kSpeculativeTopK) return run_speculative(context, params);
    run_search(context, TopKReduction::create_spec(context, params));
  }
}

}  // namespace exactknn
