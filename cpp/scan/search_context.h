// The inputs of one search, which all of its workers share.
#pragma once

#include "exactknn/search.h"
#include "metrics/metric.h"
#include "platform/execution_context.h"

namespace exactknn {

// The queries of a search: all rows of `vectors`, or the `count` rows that `rows` lists.
struct Queries {
  Vectors vectors;
  size_t count = vectors.rows;
  const int64_t* rows = nullptr;
  bool are_items = false;  // If so, a query is excluded from its own results.

  size_t get_row(size_t query_index) const {
    return rows ? static_cast<size_t>(rows[query_index]) : query_index;
  }
};

// Throws std::invalid_argument unless the vectors, codes and layout of `items` are consistent.
void validate_items(const Items& items);

// Every search starts by constructing one of these, which validates its arguments.
struct SearchContext : ExecutionContext {
  SearchContext(const Items& searched_items, const Queries& search_queries, const Options& options);

  bool is_removed(size_t row) const {
    // A live row's tombstone is 0, which wraps around to UINT32_MAX.
    return items.tombstones &&
           __atomic_load_n(items.tombstones + row, __ATOMIC_RELAXED) - 1 < items.removal_count;
  }

  // Sets the status flags for one query. Returns whether all of its scores are NaN.
  bool validate_query(size_t query_index) const;
  // The same for every query, when no scan will do it.
  void validate_queries() const;

  // Cancels the search, with kResultLimitExceeded, once the total count exceeds `max_results`.
  void count_results(size_t count, size_t max_results) const {
    if (progress.add_results(count) <= max_results) return;
    progress.set_status_flags(kResultLimitExceeded);
    progress.cancel();
  }

  const Items& items;
  const Queries queries;
  const Filter& filter;
  const Metric& metric;
  const MetricKernels metric_kernels;
  TestHooks* const test_hooks;
};

}  // namespace exactknn
