// Orders the queries of a search, so that the queries of one batch need the same blocks.
#include <numeric>

#include "plan/cost_model.h"
#include "plan/planner.h"

namespace exactknn {
namespace {

// The live, allowed items in order of position, for a search in which a query's index is its row.
QueryOrder order_allowed_items(const SearchContext& context, const PositionMap& positions) {
  QueryOrder query_order;
  query_order.reserve(positions.count);
  for (uint32_t position = 0; position < positions.count; ++position) {
    const uint32_t row = positions.get_row(position);
    if (!context.is_removed(row) && (!positions.mask || positions.mask[row]))
      query_order.push_back({row, position});
  }
  return query_order;
}

// Orders queries that are items by their own positions. Returns nothing if a row is listed twice.
std::optional<QueryOrder> order_by_own_position(const SearchContext& context,
                                                const PositionMap& positions) {
  std::vector<uint32_t> query_indices(positions.count, ScheduledQuery::kNoPosition);
  for (uint32_t q = 0; q < context.queries.count; ++q) {
    if (std::exchange(query_indices[context.queries.get_row(q)], q) != ScheduledQuery::kNoPosition)
      return {};
  }
  context.progress.poll();
  QueryOrder query_order;
  query_order.reserve(context.queries.count);
  for (uint32_t position = 0; position < positions.count; ++position) {
    const uint32_t query_index = query_indices[positions.get_row(position)];
    if (query_index != ScheduledQuery::kNoPosition) query_order.push_back({query_index, position});
  }
  return query_order;
}

QueryOrder order_by_nearest_block(const SearchContext& context, const LayoutData& layout) {
  constexpr size_t kChunkQueries = 256;
  const size_t count = context.queries.count,
               bucket_count = std::min(count, layout.tree.block_count());
  std::vector<uint32_t> query_buckets(count);
  context.parallel_for(ceil_div(count, kChunkQueries), [&](size_t chunk) {
    Scratch scratch;
    size_t rows[kChunkQueries];
    const size_t first = chunk * kChunkQueries, size = std::min(kChunkQueries, count - first);
    for (size_t i = 0; i < size; ++i) rows[i] = context.queries.get_row(first + i);
    const TransformedVectors queries(layout.axes,
                                     convert_rows(context.kernels, context.queries.vectors,
                                                  std::span<const size_t>(rows, size), scratch),
                                     VectorRole::kQueries, 0, scratch);
    for (size_t i = 0; i < size; ++i) {
      uint32_t block;
      layout.tree.find_nearest_blocks(queries.projection(i), 0, {&block, 1});
      query_buckets[first + i] =
          static_cast<uint32_t>(block * bucket_count / layout.tree.block_count());
    }
  });
  std::vector<uint32_t> bucket_offsets(bucket_count);
  for (const uint32_t bucket : query_buckets) ++bucket_offsets[bucket];
  std::exclusive_scan(bucket_offsets.begin(), bucket_offsets.end(), bucket_offsets.begin(), 0u);
  QueryOrder query_order(count);
  for (uint32_t q = 0; q < count; ++q) query_order[bucket_offsets[query_buckets[q]]++] = {q};
  return query_order;
}

}  // namespace

std::optional<QueryOrder> order_queries(const SearchContext& context, PairCoverage coverage,
                                        const PreparedPlan& plan) {
  const PositionMap& positions = plan.order.positions;
  if (coverage == PairCoverage::kUpperTriangle) return order_allowed_items(context, positions);
  if (coverage == PairCoverage::kSymmetric) return order_by_own_position(context, positions);
  const LayoutData* layout = plan.order.layout;
  const size_t count = context.queries.count;
  if (!layout || count <= plan.get_batch_size(count) || count >= ScheduledQuery::kNoPosition)
    return {};
  if (context.queries.are_items && kMaxPositionsPerOrderedQuery * count >= positions.count) {
    if (auto query_order = order_by_own_position(context, positions)) return query_order;
  }
  if (!skips_most_blocks(*layout)) return {};
  return order_by_nearest_block(context, *layout);
}

}  // namespace exactknn
