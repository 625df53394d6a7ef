// The entry points of exactknn/search.h. Each creates a SearchContext, and runs a reduction in it.
#include "exactknn/search.h"

#include "driver/driver.h"
#include "driver/top_k.h"
#include "reduce/components.h"
#include "reduce/distinct.h"
#include "reduce/pairs.h"
#include "reduce/rank.h"
#include "reduce/threshold.h"
#include "scan/pair_scorer.h"

namespace exactknn {
namespace {

// Every item as a query, so that a query's index is its row.
Queries use_items_as_queries(const Items& items) {
  return {.vectors = items.vectors, .are_items = true};
}

}  // namespace

unsigned top_k(const Items& items, const Vectors& queries, size_t k, int64_t* ids, double* scores,
               const Options& options) {
  const SearchContext context(items, {queries}, options);
  run_top_k(context, {k, ids, scores});
  return context.progress.status_flags();
}

void search_neighbors(const Items& items, std::span<const int64_t> rows, size_t k, int64_t* ids,
                      double* scores, const Options& options) {
  const SearchContext context(items, {items.vectors, rows.size(), rows.data(), true}, options);
  run_top_k(context, {k, ids, scores});
}

unsigned search_threshold(const Items& items, const Vectors& queries, double threshold,
                          size_t max_results, std::vector<std::vector<Match>>& matches,
                          const Options& options) {
  const SearchContext context(items, {queries}, options);
  const double pruning_threshold = context.metric.to_pruning_threshold(threshold);
  matches.assign(queries.rows, {});
  const ResultCallback write_results = [&matches, &metric = context.metric](
                                           size_t query_index, std::span<const ScoredItem> sorted) {
    matches[query_index].resize(sorted.size());
    std::ranges::transform(sorted, matches[query_index].begin(), [&](ScoredItem match) {
      return Match{metric.to_score(match.signed_score), match.id};
    });
  };
  if (context.filter.labels) {
    const DistinctReduction::Params params{SIZE_MAX, pruning_threshold, max_results, write_results};
    run_search(context, DistinctReduction::create_spec(context, params));
  } else {
    const ThresholdReduction::Params params{pruning_threshold, max_results, write_results};
    run_search(context, ThresholdReduction::create_spec(params));
  }
  if (context.progress.status_flags() & kResultLimitExceeded) {
    matches.assign(queries.rows, {});
    context.validate_queries();  // The scan stopped before it reached all of them.
  }
  return context.progress.status_flags();
}

unsigned compute_ranks(const Items& items, const Vectors& queries, const int64_t* ids,
                       const double* scores, size_t width, int64_t* ranks, const Options& options) {
  const SearchContext context(items, {queries}, options);
  for (size_t i = 0; i < queries.rows * width; ++i) ranks[i] = ids[i] == kMissing ? kMissing : 0;
  if (width == 0) {
    context.validate_queries();
  } else {
    const RankReduction::Params params{ids, scores, width, ranks};
    run_search(context, RankReduction::create_spec(context, params));
  }
  return context.progress.status_flags();
}

unsigned compute_scores(const Items& items, const Vectors& queries, const int64_t* rows,
                        size_t width, double* scores, const Options& options) {
  const SearchContext context(items, {queries}, options);
  score_listed_rows(context, rows, width, scores);
  return context.progress.status_flags();
}

unsigned find_pairs(const Items& items, double threshold, size_t max_results,
                    const std::function<PairArrays(size_t)>& allocate, const Options& options) {
  const SearchContext context(items, use_items_as_queries(items), options);
  PairsReduction::Params params{threshold, max_results};
  run_search(context, PairsReduction::create_spec(params));
  if (context.progress.status_flags() & kResultLimitExceeded) return kResultLimitExceeded;
  params.edges.write_sorted(context, allocate(params.edges.size()));
  return 0;
}

void find_components(const Items& items, double threshold, int64_t* min_ids,
                     const Options& options) {
  const SearchContext context(items, use_items_as_queries(items), options);
  ComponentsReduction::Params params{threshold, DisjointSets(items)};
  run_search(context, ComponentsReduction::create_spec(params));
  for (uint32_t row = 0; row < items.vectors.rows; ++row) {
    min_ids[row] = items.get_id(params.sets.find_root(row));
    if (row % 65536 == 0) context.progress.poll();
  }
}

}  // namespace exactknn
