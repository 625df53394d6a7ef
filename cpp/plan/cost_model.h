// The cost model: every estimate and fitted constant that the planner decides by.
//
// The unit of cost is the time that one core takes to read one byte from main memory, which is
// about 0.03 ns. Arithmetic is priced for a CPU with a byte dot-product instruction. The screens'
// costs for each row and each pair are measured by `python -m bench.costs`. A wrong estimate makes
// a search slower, but never changes its result.
//
// The layout builder has a separate model for choosing its levels, in layout/calibrator.cpp.
#pragma once

#include "plan/plan.h"

namespace exactknn {

// A ScanSize, with the data that it applies to.
struct Workload : ScanSize {
  const Items& items;
  const Metric& metric;
  const Kernels& kernels;
  const LayoutData* layout = nullptr;  // Set if the rows are the blocks of its tree.

  double dim() const { return static_cast<double>(items.vectors.dim); }
  double row_bytes() const { return static_cast<double>(items.vectors.row_bytes()); }
};

// Screens, in screen_costs.cpp.

// The cost of one row for all queries, including the rescoring of candidates. It is infinite where
// the screen is not worth trying.
double estimate_screen_cost(ScreenId screen, const Workload& workload);

struct ScreenChoice {
  const ScreenKind* kind = nullptr;
  double row_cost = kInfinity;
};
ScreenChoice select_cheapest_screen(const Workload& workload);

// A scan switches to `finer_screen` once it has rescored more than that fraction of its pairs.
struct Escalation {
  ScreenId finer_screen;
  double max_rescored_fraction;
};
Escalation get_escalation(ScreenId screen, const Workload& workload);

// The number of rescored pairs at which a scan for `query_count` queries escalates, after it has
// screened `screened_pairs` with its current screen.
inline double get_rescoring_budget(const Escalation& escalation, const ScanSize& size,
                                   double query_count, double screened_pairs,
                                   bool has_rising_threshold) {
  // The first rows pass any screen, because the thresholds start low, and so may one unusual range
  // of rows. These two allowances cover that.
  constexpr double kAllowedRowFraction = 1.0 / 16, kAllowedRescoresPerResult = 4;
  return escalation.max_rescored_fraction *
             (screened_pairs + query_count * size.row_count * kAllowedRowFraction) +
         kAllowedRescoresPerResult * query_count * (has_rising_threshold ? size.result_count : 0);
}

// Row sources and layouts, in cost_model.cpp.

inline constexpr double kGatherRowCost = 100;  // The extra cost of reading one row out of order.

// A list of allowed rows is sorted through a mask, unless there are this many rows for each entry.
inline constexpr size_t kMinRowsPerListedRow = 64;

// The most allowed rows for which gathering is cheaper than a masked scan that costs `scan_cost`.
size_t estimate_max_gathered_rows(Workload workload, double scan_cost);

// Whether testing the tree saves more than it costs.
bool is_tree_profitable(const LayoutData& layout);
// Whether the tree prunes more than the half of the pairs that a symmetric scan avoids.
bool skips_most_blocks(const LayoutData& layout);
// The size of a scan of the layout's tree. Without `can_skip_blocks`, it visits every block.
ScanSize estimate_tree_scan(const LayoutData& layout, double query_count, size_t result_count,
                            bool can_skip_blocks);
// The cost of rotating one of `query_count` queries, and finding its nearest blocks.
double estimate_layout_query_cost(const LayoutData& layout, double query_count);
// The cost that searches must have spent without a layout before building one is justified.
double estimate_layout_break_even_cost(const Vectors& vectors);

// Reductions.

bool is_assignment_profitable(const Vectors& items, size_t query_count);
bool is_symmetric_profitable(const Items& items, size_t query_count, size_t k);

// Threads, batches and chunks.

// Ordering queries by their own positions takes a pass over all positions, so it needs enough
// queries.
inline constexpr size_t kMaxPositionsPerOrderedQuery = 16;
// Results up to this size are output together, so that their scattered writes overlap. Larger ones
// are output at once, while they are cached.
inline constexpr size_t kMaxGroupedOutputResults = 256;

// The cost of collecting, rescoring and sorting the results of all `query_count` queries.
double estimate_selection_cost(const Workload& workload, size_t query_count);
// The cost of reading and preparing all rows for `screen`, with no queries.
double estimate_preparation_cost(const ScreenKind& screen, Workload workload);
// The number of threads that a search of `total_cost` can keep busy.
int select_thread_count(double total_cost, int max_threads);
// Whether encoding `code_bytes` of codes once is better than encoding them again for each batch.
bool is_upfront_encoding_profitable(size_t query_count, size_t code_bytes);
// `worker_query_bytes` is one worker's scratch memory for each query, excluding the query's code.
size_t select_max_batch_queries(const Plan& plan, const Workload& workload,
                                const ScreenKind& screen, size_t worker_query_bytes);
size_t select_chunk_blocks(const Plan& plan, size_t dim, size_t batch_size, size_t row_count);

}  // namespace exactknn
