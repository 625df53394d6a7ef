// A screen computes, for each (query, row) pair, an interval of approximate scores that is proven
// to contain the pair's true score. It passes on the pairs whose intervals reach a threshold: the
// candidates. screens/registry-inl.h lists the implementations.
#pragma once

#include "codes/blocks.h"
#include "codes/score_map.h"
#include "platform/named_enum.h"
#include "scan/query_batch.h"

namespace exactknn {

// One block, and the queries of the batch to screen it for.
struct BlockTask {
  uint32_t block;
  uint32_t count;
  const uint16_t* queries;
  uint64_t row_mask;  // A bit for each position of the block to screen.
};

// One call of Screen::run receives at most kMaxTasks + kLookahead tasks. Their query counts add up
// to at most get_max_queued_queries(batch.count).
inline constexpr size_t kMaxTasks = 64, kLookahead = 4;
inline constexpr size_t kMaxBatchQueries = 1032;  // An upper bound on QueryBatch::count.
constexpr size_t get_max_queued_queries(size_t batch_size) { return 256 + 2 * batch_size; }

// One query's candidates from one block. Each array may be read one SIMD vector past its end.
struct CandidateSpan {
  const float* lower;
  const float* upper;
  const uint32_t* positions;
  size_t count;
};

struct RowThresholds {
  const float* thresholds = nullptr;  // For each row of a block, from ScoreMap::to_row_threshold.
  // For each query, converts a row's threshold to the screen's units.
  const LinearThresholdMap* threshold_maps = nullptr;
};

// A row whose lower bound exceeds `approximate_score` is counted in `exceeded_count`, and does not
// become a candidate. Such a row certainly ranks before a cursor, or before all targets of a rank.
struct UpperThreshold {
  float approximate_score = kInfinity32;
  uint32_t exceeded_count = 0;
};

// The interface through which a screen reads thresholds from a reduction, and passes rows to it.
class CandidateSink {
 public:
  // For each query, the value that a row's upper bound must reach.
  virtual const float* approximate_thresholds() const = 0;
  virtual UpperThreshold* upper_thresholds() const = 0;
  // If rows have thresholds of their own, a pair is also a candidate if it reaches its row's.
  virtual RowThresholds row_thresholds(size_t /*block*/) { return {}; }

  virtual void add_candidates(size_t q, CandidateSpan candidates) = 0;
  // Adds up to kBlockRows positions whose exact signed scores are known.
  virtual void add_scored(size_t q, const uint32_t* positions, const double* signed_scores,
                          size_t count) = 0;

 protected:
  ~CandidateSink() = default;
};

// One worker's screen for one query batch.
class Screen {
 public:
  virtual ~Screen() = default;
  // The units of each query's approximate scores, or null if the screen only calls add_scored.
  virtual const ScoreMap* score_maps() const = 0;
  // Screens the first `count` tasks. Any others come next, and may be prefetched.
  virtual void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) = 0;
};

struct ScreenSetup {
  const SearchContext& context;
  const QueryBatch& batch;
  const Centering* centering;  // May be null if the screen computes no bounds.
  const CodeBlocks* codes;     // Plain codes in the screen's format, indexed by position, or null.
  size_t coded_block_end;      // The blocks from here on have no codes.
  Scratch& scratch;
};

EXACTKNN_NAMED_ENUM(ScreenId, kFloat64, kFloat32, kInt16, kInt8, kInt4, kInt7, kLevels8, kLevels4)

// Describes a screen to the planner. Its cost is in plan/screen_costs.cpp.
struct ScreenDescriptor {
  ScreenId id;
  ScreenFamily family;
  // The format of the codes that it reads, or null if it reads the vectors. A layout screen reads
  // the layout's levels. Any other reads plain codes, and encodes the blocks that have none.
  const Quantizer* quantizer;
  std::unique_ptr<Screen> (*create)(const ScreenSetup& setup);
  size_t query_value_bytes;  // The size of one dimension of an encoded query.
  size_t tile_queries;       // Batches are fastest at a multiple of this size.

  bool computes_bounds() const { return family != kExhaustiveScreens; }
  bool reads_plain_codes() const { return quantizer && family != kLayoutScreens; }

  // `layout` is set if the rows to scan are the blocks of its tree.
  bool can_run(const Metric& metric, const LayoutData* layout) const {
    if (!metric.supports(family)) return false;
    return family != kLayoutScreens ||
           (layout && !layout->levels.empty() && layout->levels[0].has_format_of(*quantizer));
  }
};

// `id` must be one of kernels.screens.
inline const ScreenDescriptor& get_screen_descriptor(const Kernels& kernels, ScreenId id) {
  return *std::ranges::find(kernels.screens, id, &ScreenDescriptor::id);
}

// A screen's scratch memory for each query: its terms and one block of candidates, but not
// its code.
inline constexpr size_t kScreenQueryBytes = 256 + 12 * kBlockRows;

}  // namespace exactknn
