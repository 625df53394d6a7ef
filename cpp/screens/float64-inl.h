// The exhaustive screen: it computes the exact score of every selected row. It serves tiny
// searches, a k near the row count, and data on which every other screen prunes too little.
#pragma once

#include <utility>

#include "metrics/score_rows-inl.h"
#include "scan/screen.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// The task to prefetch during tasks[i]. For the last task, it is that task itself.
inline const BlockTask& get_next_task(std::span<const BlockTask> tasks, size_t i) {
  return tasks[std::min(i + 1, tasks.size() - 1)];
}

inline void report_invalid_rows(const SearchContext& context, RowList list) {
  for (size_t i = 0; !context.items.codes && i < list.count; ++i) {
    if (is_invalid(validate_row(context.items.vectors, list.rows[i])))
      context.progress.set_status_flags(kInvalidItem);
  }
}

class Float64Screen final : public Screen {
  static constexpr size_t kMaxQueriesPerCall = 32;  // The queries that share each load of the rows.

  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Float64Screen(setup));
  }

 public:
  static constexpr ScreenDescriptor kDescriptor{.id = ScreenId::kFloat64,
                                                .family = kExhaustiveScreens,
                                                .quantizer = nullptr,
                                                .create = create,
                                                .query_value_bytes = 8,
                                                .tile_queries = 2};

  explicit Float64Screen(const ScreenSetup& setup)
      : context_(setup.context),
        batch_(setup.batch),
        queries_per_call_(std::min(
            batch_.count,
            context_.items.vectors.dim > QueryBatch::kMaxCachedDim ? 4 : kMaxQueriesPerCall)),
        convert_queries_(context_, batch_, queries_per_call_, setup.scratch),
        signed_scores_(setup.scratch.allocate<double>(queries_per_call_ * kBlockRows)),
        float_scratch_(
            setup.scratch.allocate<float>(count_scratch_floats(context_.items.vectors.dim))) {}

  const ScoreMap* score_maps() const override { return nullptr; }

  void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) override {
    for (size_t i = 0; i < count && !context_.progress.is_cancelled(); ++i) {
      score_task(tasks[i], get_next_task(tasks, i), sink);
    }
  }

  void score_task(const BlockTask& task, const BlockTask& next_task, CandidateSink& sink) {
    const Items& items = context_.items;
    uint32_t rows[2 * kBlockRows], position_buffer[2 * kBlockRows];
    RowList list = batch_.positions.list_rows(task.block, task.row_mask, next_task.block,
                                              next_task.row_mask, rows);
    const uint32_t* positions = rows;
    if (task.block * kBlockRows < batch_.positions.order.size()) {
      positions = PositionMap{}.list_rows(task.block, task.row_mask, 0, 0, position_buffer).rows;
    }
    if (list.is_contiguous && list.count == kBlockRows &&
        items.vectors.row_bytes() > kShortRowBytes) {
      // The kernel reads eight rows at once. Transposing the 8 x 8 list makes those reads eight
      // long sequential streams.
      list.is_contiguous = false;
      for (uint32_t* block_rows = rows; block_rows + kBlockRows <= rows + list.listed_count;
           block_rows += kBlockRows) {
        for (size_t i = 0; i < 8; ++i)
          for (size_t j = 0; j < i; ++j) std::swap(block_rows[8 * i + j], block_rows[8 * j + i]);
      }
    }
    // A float64 row can be out of range even if its score is finite.
    bool needs_validation = items.vectors.format == Format::kFloat64;
    for (size_t query_offset = 0, run_length; query_offset < task.count;
         query_offset += run_length) {
      const size_t first = task.queries[query_offset],
                   max_run_length = std::min(task.count - query_offset, queries_per_call_);
      for (run_length = 1; run_length < max_run_length &&
                           task.queries[query_offset + run_length] == first + run_length;)
        ++run_length;
      needs_validation |= context_.metric_kernels.score_rows(
          items.vectors, list, convert_queries_(first, run_length), signed_scores_, float_scratch_);
      for (size_t q = 0; q < run_length; ++q) {
        double* signed_scores = signed_scores_ + q * kBlockRows;
        if (batch_.has_nan_scores(first + q)) std::fill_n(signed_scores, list.count, -kInfinity);
        sink.add_scored(first + q, positions, signed_scores, list.count);
      }
    }
    if (needs_validation) report_invalid_rows(context_, list);
  }

  Float64Vectors convert_query(size_t q) const { return convert_queries_(q); }
  float* float_scratch() const { return float_scratch_; }

 private:
  const SearchContext& context_;
  const QueryBatch& batch_;
  const size_t queries_per_call_;
  const QueryConverter convert_queries_;
  double* const signed_scores_;
  float* const float_scratch_;
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
