// What a reduction and its parts are constructed from.
#pragma once

#include <atomic>
#include <mutex>

#include "reduce/ranking.h"
#include "scan/query_batch.h"

namespace exactknn {

class Reduction;

// One worker's view of the scan of one query batch.
struct WorkerContext {
  const SearchContext& context;
  const QueryBatch& batch;
  Scratch& scratch;
  size_t worker_count;  // The most workers that may scan for this batch.
  Reduction* leader;    // The reduction of the batch's first worker, or null on that worker.
};

// The state of one query that several workers scan for.
struct SharedQueryState {
  std::atomic<double> threshold = -kInfinity;
  std::mutex mutex;
  std::vector<ScoredItem> matches;  // Sorted. Guarded by `mutex`.

  // Merges the sorted `others` into `matches`, and keeps the best k. The caller must hold `mutex`.
  void merge(std::span<const ScoredItem> others, size_t k) {
    if (others.empty()) return;
    if (matches.empty()) {
      return matches.assign(others.begin(), others.begin() + std::min(others.size(), k));
    }
    std::vector<ScoredItem> merged(std::min(matches.size() + others.size(), k));
    merge_top_k(matches, others, merged);
    matches.swap(merged);
  }
};

}  // namespace exactknn
