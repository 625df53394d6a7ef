// Decides which rows each query of a batch may return.
//
// It applies the tombstones, and the conditions that differ between queries. PositionMap applies an
// allowed set that all queries share, and PruningThresholds applies Filter::thresholds.
#pragma once

#include "reduce/id_set.h"
#include "reduce/worker_context.h"

namespace exactknn {

// The scored rows of one block that reach the threshold and pass the filter.
struct FilteredMatches {
  size_t count = 0;
  ScoredItem matches[kBlockRows];
  uint32_t rows[kBlockRows];  // Valid whenever the search has labels.
};

class RowFilter {
 public:
  explicit RowFilter(const WorkerContext& worker);

  // The scratch memory that it needs for each query.
  static size_t query_bytes(const SearchContext& context, bool gathers_per_query);

  // Whether passes() can be false.
  bool can_reject_rows() const { return can_reject_rows_; }
  // Whether passes() rejects no row other than the query's own.
  bool rejects_only_own_row() const {
    return !context_.items.tombstones && !allowed_bitmaps_ && !excluded_ids_ && !excluded_labels_;
  }

  // Tests every condition that does not depend on the score.
  bool passes(size_t q, uint32_t position) const {
    const uint32_t row = batch_.positions.get_row(position);
    if (allowed_bitmaps_ &&
        !(allowed_bitmaps_[q * count_bitmap_words(context_) + row / 64] >> row % 64 & 1)) {
      return false;
    }
    if (context_.is_removed(row) || (own_rows_ && row == own_rows_[q])) return false;
    if (excluded_ids_ && excluded_ids_[q].contains(context_.items.get_id(row))) return false;
    return !excluded_labels_ || !excluded_labels_[q].contains(context_.filter.labels[row]);
  }
  // Prefetches the hash slots that passes() will read for these positions.
  void prefetch(size_t q, std::span<const uint32_t> positions) const;

  // Only items that rank strictly after a query's pagination cursor may be returned.
  bool has_cursors() const { return cursors_; }
  ScoredItem cursor(size_t q) const { return cursors_[q]; }
  // Whether there is a cursor that some finite score can rank before.
  bool has_effective_cursor(size_t q) const {
    return cursors_ && cursors_[q].signed_score < kInfinity;
  }

  // Of up to kBlockRows scored positions, keeps those that reach `threshold` and pass the filter.
  void select(size_t q, const uint32_t* positions, const double* signed_scores, size_t count,
              double threshold, FilteredMatches& out) const;

 private:
  // One extra bit absorbs the listed rows that are out of range.
  static size_t count_bitmap_words(const SearchContext& context) {
    return context.items.vectors.rows / 64 + 1;
  }
  static const uint64_t* create_allowed_bitmaps(const WorkerContext& worker);

  const SearchContext& context_;
  const QueryBatch& batch_;
  // Each of these arrays has an entry for each query, and is null if its condition is unused.
  const uint64_t* const allowed_bitmaps_;
  const IdSet *const excluded_ids_, *const excluded_labels_;
  const uint32_t* const own_rows_;
  const ScoredItem* const cursors_;
  const bool can_reject_rows_;
  const bool is_pass_through_;  // Every row passes, and its position is also its id.
};

}  // namespace exactknn
