// The cost model, except for the screens. All costs are in the unit that plan/cost_model.h defines.
#include "plan/cost_model.h"

#include "layout/builder.h"

namespace exactknn {
namespace {

// Memory budgets, in bytes.
constexpr size_t kMaxScratchBytes = size_t{32} << 20;  // For the batches of all workers together.
constexpr size_t kMaxUpfrontCodeBytes = size_t{24} << 20;  // For codes that one search encodes.
constexpr size_t kMaxBatchCodeBytes = size_t{1} << 19;     // A batch's query codes stay in L2.
constexpr double kCachedItemCodeBytes = 1 << 18;           // Item codes up to this size stay in L2.

// Gathering.
constexpr double kMaxGatheredFraction = 0.5;  // Of all rows.
constexpr double kMaxGatheredRows = 1 << 21;  // Their list is scratch memory too.

// The tree, by the fraction of its blocks that a calibration query visited.
constexpr double kMaxProfitableVisitedFraction = 0.8, kMaxSparseVisitedFraction = 0.45;
constexpr double kVisitedRowsPerResult = 4;
constexpr double kMaxQueriesPerVisitedBlock = 64;  // Of a large batch, when the tree prunes.

// Transforming a query for a layout.
constexpr double kRotationProductCost = 0.3;  // For each value of the rotation matrix.
constexpr double kRotationReadCost = 2;       // For each value, shared by the queries of a batch.
constexpr double kTreeSearchCost = 600;       // For each dimension of the projection.
constexpr size_t kTreeSearchOverheadDim = 16;

// Building a layout.
constexpr double kUnrotatedBuildRowCost = 6000, kRotatedBuildRowCost = 20000;
constexpr double kAxisSearchCost = 5;  // For each of the dim^2 * axes steps that find the axes.
// Searches must first spend this multiple of the build cost. It is higher for a rotated layout,
// which saves only about half of a search, and may turn out to be unprofitable.
constexpr double kUnrotatedBreakEvenFactor = 1.5, kRotatedBreakEvenFactor = 3;

// The assignment fast path. With more items, a scan of byte codes saves more than its setup costs.
constexpr size_t kMaxAssignmentValues = 1 << 15, kMaxAssignmentRows = 2048;
constexpr size_t kMinExtraAssignmentQueries = 64;  // Beyond one for each item.

// The symmetric scan halves the products, but each neighbor costs more.
constexpr size_t kMaxSymmetricK = 128;  // Its lists are updated by insertion.
constexpr size_t kMinSymmetricValuesPerNeighbor = 600'000;

// Selecting results: the cost of each result, and of each value of its row.
constexpr double kResultCost = 800, kResultValueCost = 2;
// For each value, if neither the row nor the query stays in the cache.
constexpr double kUncachedResultValueCost = 8;
constexpr double kExtraResultsPerQuery = 8;  // The fixed cost of a query, in results.

// About 12 microseconds. A smaller job finishes before another worker has woken up.
constexpr double kMinCostPerThread = 4e5;

constexpr size_t kMinUpfrontEncodingQueries = 128;

// Batch sizes, in queries. A large batch amortizes preparing each block, but smaller batches
// balance better between workers, and keep their scratch in the cache. All but the first are
// multiples of 12, so that they fill whole tiles of 4 or 6 queries.
//
// The first applies if each batch encodes the rows again, or if the workers split the items.
constexpr size_t kReencodingBatchQueries = 1024;
constexpr size_t kLevelsBatchQueries = 504;  // Only some of the queries reach each level.
constexpr size_t kCodedBatchQueries = 252;
constexpr size_t kCachedBatchQueries = 48;  // All item codes stay in L2.
constexpr size_t kMinBatchTiles = 16;       // Even if their codes exceed kMaxBatchCodeBytes.

static_assert(round_up(kReencodingBatchQueries, 12) <= kMaxBatchQueries);

// Chunk sizes. A chunk is long enough to stream well, and short enough to balance the workers, and
// to escalate or cancel promptly. Its work is counted in products.
// A row's fixed cost equals that of 16 dimensions, and reading a block costs as much as 15 queries.
constexpr size_t kRowOverheadDim = 16, kBlockReadQueries = 15;
constexpr size_t kChunkProducts = size_t{1} << 23, kMaxChunkBlocks = 256;
// A large batch gets at least kMinLargeChunkBlocks, unless that exceeds kMaxLargeChunkProducts.
constexpr size_t kMaxSmallBatchQueries = 16, kMinLargeChunkBlocks = 16;
constexpr size_t kMaxLargeChunkProducts = size_t{1} << 26;
constexpr size_t kMinChunkCount = 4, kMinSharedChunkCount = 16;

size_t get_preferred_batch_queries(const Plan& plan, const Workload& workload) {
  if (plan.allow_is_per_query && plan.allow == AllowStrategy::kGather) return 1;
  if (workload.layout && !workload.layout->levels.empty()) return kLevelsBatchQueries;
  const bool reencodes = !workload.layout && plan.code_source == CodeSource::kUnavailable;
  if (reencodes || plan.splits_items()) return kReencodingBatchQueries;
  const bool is_cached =
      !workload.layout && workload.row_count * workload.dim() <= kCachedItemCodeBytes;
  return is_cached ? kCachedBatchQueries : kCodedBatchQueries;
}

}  // namespace

size_t estimate_max_gathered_rows(Workload workload, double scan_cost) {
  // Gathered rows are read out of order and have no codes, so each costs more than a masked row.
  workload.row_count = std::max(workload.row_count, 1.0);
  workload.result_count = 0;
  workload.has_codes = false;
  const double row_cost = select_cheapest_screen(workload).row_cost + kGatherRowCost;
  return static_cast<size_t>(std::min(
      {scan_cost / row_cost, kMaxGatheredFraction * workload.row_count, kMaxGatheredRows}));
}

bool is_tree_profitable(const LayoutData& layout) {
  return layout.stats.visited_fraction < kMaxProfitableVisitedFraction;
}

bool skips_most_blocks(const LayoutData& layout) {
  return layout.stats.visited_fraction < kMaxSparseVisitedFraction;
}

ScanSize estimate_tree_scan(const LayoutData& layout, double query_count, size_t result_count,
                            bool can_skip_blocks) {
  const auto results = static_cast<double>(result_count),
             rows = static_cast<double>(layout.tree_end);
  // The visited fraction grows about as the square root of the result count.
  const double growth = std::sqrt(std::max(results / PruningStats::kResultCount, 0.5));
  const double visited_fraction = can_skip_blocks
                                      ? std::min(1.0, layout.stats.visited_fraction * growth +
                                                          kVisitedRowsPerResult * results / rows)
                                      : 1;
  const double max_queries = is_tree_profitable(layout) ? kMaxQueriesPerVisitedBlock : kInfinity;
  return {.row_count = visited_fraction * rows,
          .query_count = std::clamp(visited_fraction * query_count, 1.0, max_queries),
          .result_count = results,
          .has_codes = false};
}

double estimate_layout_query_cost(const LayoutData& layout, double query_count) {
  const auto matrix_values = static_cast<double>(layout.axes.dim() * layout.coded_dim());
  return matrix_values * (kRotationProductCost + kRotationReadCost / query_count) +
         kTreeSearchCost * static_cast<double>(layout.axes.projection_dim + kTreeSearchOverheadDim);
}

double estimate_layout_break_even_cost(const Vectors& vectors) {
  const auto rows = static_cast<double>(vectors.rows), dim = static_cast<double>(vectors.dim);
  if (vectors.dim <= kMaxUnrotatedDim)
    return kUnrotatedBreakEvenFactor * kUnrotatedBuildRowCost * rows;
  const double matrix_values = dim * std::min<double>(dim, kMaxFullyRotatedDim);
  return kRotatedBreakEvenFactor *
         (rows * kRotatedBuildRowCost +
          matrix_values * (rows * kRotationProductCost + dim * kAxisSearchCost));
}

bool is_assignment_profitable(const Vectors& items, size_t query_count) {
  return items.rows <= kMaxAssignmentRows && items.rows * items.dim <= kMaxAssignmentValues &&
         query_count >= items.rows + kMinExtraAssignmentQueries;
}

bool is_symmetric_profitable(const Items& items, size_t query_count, size_t k) {
  if (k > kMaxSymmetricK || (items.layout && skips_most_blocks(items.layout->data()))) return false;
  return query_count * (items.vectors.dim + kRowOverheadDim) >= kMinSymmetricValuesPerNeighbor * k;
}

double estimate_selection_cost(const Workload& workload, size_t query_count) {
  const double result_count =
      std::min(workload.result_count, workload.row_count) + kExtraResultsPerQuery;
  const double value_cost = workload.items.vectors.dim > QueryBatch::kMaxCachedDim
                                ? kUncachedResultValueCost
                                : kResultValueCost;
  return static_cast<double>(query_count) * result_count *
         (value_cost * workload.dim() + kResultCost);
}

double estimate_preparation_cost(const ScreenKind& screen, Workload workload) {
  workload.query_count = workload.result_count = 0;
  // int4 and int7 are priced as int8 here, because their own estimates are corrections to that of
  // int8, and may be infinite when query_count is 0.
  const ScreenId priced_screen = screen.reads_plain_codes() ? ScreenId::kInt8 : screen.id;
  return estimate_screen_cost(priced_screen, workload) * workload.row_count;
}

int select_thread_count(double total_cost, int max_threads) {
  return static_cast<int>(std::clamp<double>(total_cost / kMinCostPerThread, 1, max_threads));
}

bool is_upfront_encoding_profitable(size_t query_count, size_t code_bytes) {
  return query_count >= kMinUpfrontEncodingQueries && code_bytes <= kMaxUpfrontCodeBytes;
}

size_t select_max_batch_queries(const Plan& plan, const Workload& workload,
                                const ScreenKind& screen, size_t worker_query_bytes) {
  const size_t dim = workload.items.vectors.dim,
               code_bytes = pad_dim(dim) * screen.query_value_bytes;
  const auto worker_count = static_cast<size_t>(plan.thread_count);
  const size_t concurrent_batches = plan.splits_items() ? 1 : worker_count;
  const size_t memory_limit =
      kMaxScratchBytes / (worker_count * (worker_query_bytes + code_bytes) +
                          concurrent_batches * QueryBatch::query_bytes(dim));
  const size_t cache_limit =
      std::max(kMaxBatchCodeBytes / code_bytes, kMinBatchTiles * screen.tile_queries);
  return std::clamp<size_t>(std::min(memory_limit, cache_limit), 1,
                            get_preferred_batch_queries(plan, workload));
}

size_t select_chunk_blocks(const Plan& plan, size_t dim, size_t batch_size, size_t row_count) {
  const size_t block_products =
      kBlockRows * (dim + kRowOverheadDim) * (batch_size + kBlockReadQueries);
  size_t block_count = std::clamp<size_t>(kChunkProducts / block_products, 1, kMaxChunkBlocks);
  if (batch_size > kMaxSmallBatchQueries) {
    block_count = std::max(block_count,
                           std::min(kMinLargeChunkBlocks, kMaxLargeChunkProducts / block_products));
  }
  const size_t min_chunk_count = plan.splits_items() ? kMinSharedChunkCount : kMinChunkCount;
  return std::min(block_count, ceil_div(row_count + 1, kBlockRows * min_chunk_count));
}

}  // namespace exactknn
