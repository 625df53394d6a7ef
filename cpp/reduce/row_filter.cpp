#include "reduce/row_filter.h"

namespace exactknn {
namespace {

const IdSet* create_id_sets(RaggedArray lists, const WorkerContext& worker) {
  if (!lists) return nullptr;
  IdSet* sets = worker.scratch.allocate<IdSet>(worker.batch.count);
  for (size_t q = 0; q < worker.batch.count; ++q) {
    new (sets + q) IdSet(lists[worker.batch.query_index(q)], worker.scratch);
  }
  return sets;
}

const uint32_t* list_own_rows(const WorkerContext& worker) {
  const Queries& queries = worker.context.queries;
  if (!queries.are_items) return nullptr;
  uint32_t* rows = worker.scratch.allocate<uint32_t>(worker.batch.count);
  for (size_t q = 0; q < worker.batch.count; ++q) {
    rows[q] = static_cast<uint32_t>(queries.get_row(worker.batch.query_index(q)));
  }
  return rows;
}

const ScoredItem* list_cursors(const WorkerContext& worker) {
  const Filter& filter = worker.context.filter;
  if (!filter.cursor_scores) return nullptr;
  ScoredItem* cursors = worker.scratch.allocate<ScoredItem>(worker.batch.count);
  for (size_t q = 0; q < worker.batch.count; ++q) {
    const size_t query_index = worker.batch.query_index(q);
    // NaN ranks after even the worst infinite score, so only NaN may become -inf.
    const double score = filter.cursor_scores[query_index];
    cursors[q] = {
        std::isnan(score) ? -kInfinity : worker.context.metric.to_pruning_threshold(score),
        filter.cursor_ids[query_index]};
  }
  return cursors;
}

}  // namespace

RowFilter::RowFilter(const WorkerContext& worker)
    : context_(worker.context),
      batch_(worker.batch),
      allowed_bitmaps_(create_allowed_bitmaps(worker)),
      excluded_ids_(create_id_sets(context_.filter.exclude, worker)),
      excluded_labels_(create_id_sets(context_.filter.excluded_labels, worker)),
      own_rows_(list_own_rows(worker)),
      cursors_(list_cursors(worker)),
      can_reject_rows_(own_rows_ || !rejects_only_own_row()),
      is_pass_through_(!can_reject_rows_ && context_.filter.is_empty() && !context_.items.ids &&
                       batch_.positions.order.empty()) {}

size_t RowFilter::query_bytes(const SearchContext& context, bool gathers_per_query) {
  const Filter& filter = context.filter;
  size_t bytes = sizeof(ScoredItem);  // The cursor.
  if (filter.exclude) bytes += IdSet::bytes(filter.exclude.mean_length(context.queries.count));
  if (filter.excluded_labels)
    bytes += IdSet::bytes(filter.excluded_labels.mean_length(context.queries.count));
  if (filter.allow.per_query && !gathers_per_query)
    bytes += sizeof(uint64_t) * count_bitmap_words(context);
  return bytes;
}

const uint64_t* RowFilter::create_allowed_bitmaps(const WorkerContext& worker) {
  const RaggedArray lists = worker.context.filter.allow.per_query;
  if (!lists || worker.batch.gathers_per_query) return nullptr;
  const size_t word_count = count_bitmap_words(worker.context);
  const size_t row_count = worker.context.items.vectors.rows;
  uint64_t* bitmaps = worker.scratch.allocate_filled<uint64_t>(worker.batch.count * word_count, 0);
  for (size_t q = 0; q < worker.batch.count; ++q) {
    for (const int64_t listed_row : lists[worker.batch.query_index(q)]) {
      const size_t row = std::min(static_cast<size_t>(listed_row), row_count);
      bitmaps[q * word_count + row / 64] |= uint64_t{1} << row % 64;
    }
  }
  return bitmaps;
}

void RowFilter::prefetch(size_t q, std::span<const uint32_t> positions) const {
  if (!excluded_ids_) return;
  for (const uint32_t position : positions) {
    excluded_ids_[q].prefetch(context_.items.get_id(batch_.positions.get_row(position)));
  }
}

void RowFilter::select(size_t q, const uint32_t* positions, const double* signed_scores,
                       size_t count, double threshold, FilteredMatches& out) const {
  // Both passes compact without branches. The first leaves positions in the id fields.
  size_t above_threshold_count = 0;
  for (size_t i = 0; i < count; ++i) {
    out.matches[above_threshold_count] = {signed_scores[i], positions[i]};
    above_threshold_count += signed_scores[i] >= threshold;
  }
  out.count = above_threshold_count;
  if (is_pass_through_) return;
  size_t kept_count = 0;
  for (size_t i = 0; i < above_threshold_count; ++i) {
    const auto position = static_cast<uint32_t>(out.matches[i].id);
    const uint32_t row = out.rows[kept_count] = batch_.positions.get_row(position);
    const ScoredItem match = {out.matches[i].signed_score, context_.items.get_id(row)};
    out.matches[kept_count] = match;
    kept_count += (!can_reject_rows_ || passes(q, position)) &&
                  (!cursors_ || ranks_before(cursors_[q], match));
  }
  out.count = kept_count;
}

}  // namespace exactknn
