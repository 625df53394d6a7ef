// A plan holds the decisions that are made before a scan starts. None of them can change
// the result.
#pragma once

#include <string>

#include "reduce/reduction.h"
#include "scan/row_source.h"

namespace exactknn {

// The order in which positions map to rows.
EXACTKNN_NAMED_ENUM(RowOrder, kStored, kLayout)

// How Filter::allow is applied.
EXACTKNN_NAMED_ENUM(AllowStrategy, kUnrestricted,
                    kMask,   // All rows are scanned, and a bitmap rejects the others.
                    kGather  // Only the allowed rows are scanned, from their vectors.
)

// Where the plain codes come from.
EXACTKNN_NAMED_ENUM(CodeSource,
                    kUnavailable,  // A screen that needs codes encodes each block as it reaches it.
                    kStored,       // Items::codes.
                    kEncodedUpfront  // The search encodes all rows once, for all of its batches.
)

// What the workers divide among themselves.
EXACTKNN_NAMED_ENUM(ThreadSplit,
                    kQueries,  // Each worker scans all rows for its own batches.
                    kItems  // All workers scan for the same batch, each on its own chunks of rows.
)

// The size of the work of one stage, as the cost model sees it.
struct ScanSize {
  double row_count;     // The rows that a query is expected to screen.
  double query_count;   // The queries that share each read of a row.
  double result_count;  // The rows that a query must rescore.
  bool has_codes;       // Whether the rows have stored plain codes.
};

// A range of positions that is scanned in one way.
struct Stage {
  size_t first, end;
  RowSourceKind source;
  ScreenId screen;  // The scan starts with this one, and may escalate to finer ones.
  bool allows_escalation;
  ScanSize size;
  double cost;  // For the whole search, in the unit of plan/cost_model.h.
};

// A plain value: it can be copied, and refers to nothing else.
struct Plan {
  static constexpr size_t kMaxStages = 4;

  ReductionKind reduction;
  RowOrder row_order = RowOrder::kStored;
  AllowStrategy allow = AllowStrategy::kUnrestricted;
  bool allow_is_per_query = false;
  CodeSource code_source = CodeSource::kUnavailable;
  std::vector<Stage> stages = {};  // Empty for ReductionKind::kAssign, which does not scan.
  ThreadSplit thread_split = ThreadSplit::kQueries;
  int thread_count = 1;
  size_t max_batch_queries = 1;
  size_t tile_queries = 1;  // Large batches are rounded up to a multiple of this.
  size_t chunk_blocks = 1;  // The number of blocks that a worker takes at a time.

  bool splits_items() const { return thread_split == ThreadSplit::kItems; }
  // The size of the batches that `query_count` queries are divided into.
  size_t get_batch_size(size_t query_count) const;
};

// One line for the plan, and one for each stage.
std::string to_string(const Plan& plan);

}  // namespace exactknn
