// A row source decides which blocks a query batch scans, in what order, and for which of its
// queries. sources/sources.h lists the implementations.
#pragma once

#include "scan/screen.h"

namespace exactknn {

// The interface through which a row source passes blocks to a scan.
class BlockConsumer {
 public:
  // Queues the positions of `block` that `row_mask` selects, for the listed queries or for all. The
  // consumer also applies the mask of allowed rows.
  virtual void add_block(size_t block, uint64_t row_mask, std::span<const uint16_t> queries) = 0;
  virtual void add_block(size_t block, uint64_t row_mask) = 0;
  // Adds a block whose rows all equal the row at position `representative`. It bypasses the screen.
  virtual void add_duplicates(size_t block, uint64_t row_mask, std::span<const uint16_t> queries,
                              uint32_t representative, int64_t min_id) = 0;
  // Screens the queued blocks, so that the thresholds can rise.
  virtual void flush() = 0;
  // After flush(), raises the thresholds of the queries [first, end) as far as is cheap.
  virtual void tighten_thresholds(size_t first, size_t end) = 0;
  virtual const double* thresholds() const = 0;

  virtual bool is_cancelled() const = 0;

 protected:
  ~BlockConsumer() = default;
};

// The workers of one batch share a row source. They run all of its seed tasks, and then its chunks,
// each exactly once.
class RowSource {
 public:
  virtual ~RowSource() = default;
  // A seed task scans the blocks that are most likely to raise the thresholds of some queries.
  virtual size_t seed_task_count() const { return 0; }
  virtual void run_seed_task(size_t /*seed_task*/, BlockConsumer&) {}
  virtual size_t chunk_count() const = 0;
  virtual void enumerate_chunk(size_t chunk, BlockConsumer& consumer) const = 0;
};

struct SourceSetup {
  const SearchContext& context;
  const QueryBatch& batch;
  size_t first, end;    // The range of positions to scan.
  size_t chunk_blocks;  // The preferred size of a chunk.
  bool is_shared;       // Whether several workers use the source.
  // The number of results that gives a query a threshold, or 0 if its threshold is fixed.
  size_t seed_row_count;
  // Whether a block may be skipped if it cannot reach the queries' thresholds.
  bool can_skip_blocks;
};

EXACTKNN_NAMED_ENUM(RowSourceKind,
                    kSequential,    // Every block.
                    kTree,          // The blocks of the layout that its tree cannot prune.
                    kUnprunedTree,  // Every block of the layout, after each query's nearest ones.
                    kNanScoreRows   // The rows with NaN scores, while some query still needs them.
)

}  // namespace exactknn
