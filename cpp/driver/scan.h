// One worker's pass over the items for one query batch. It passes blocks from the row sources to
// the screen, and escalates to a finer screen if the current one leaves too many rows to rescore.
#pragma once

#include <array>

#include "plan/planner.h"
#include "plan/test_hooks.h"

namespace exactknn {

// What all scans of one search share.
struct SharedScanState {
  const SearchContext& context;
  const ReductionSpec& spec;
  const PreparedPlan& plan;
  PlanRecorder& recorder;
};

// The row source of each stage for one batch, and how far its workers have advanced in it.
struct ScanPipeline {
  ScanPipeline(const SharedScanState& search, const QueryBatch& batch);

  bool is_exhausted() const;

  struct StageCursor {
    const Stage* stage;
    std::unique_ptr<RowSource> source;
    std::atomic<size_t> next_seed_task = 0, finished_seed_tasks = 0, next_chunk = 0;
  };
  std::array<StageCursor, Plan::kMaxStages> cursors;
  size_t count = 0;
};

class Scan final : BlockConsumer {
 public:
  // `leader` is the batch's first scan, or null if this is that scan.
  Scan(const SharedScanState& search, const QueryBatch& batch, ScanPipeline& pipeline,
       Scan* leader);

  // Scans chunks until none remain. If `is_only_worker`, it also outputs the results.
  void run(bool is_only_worker);
  void output_results();

 private:
  void add_block(size_t block, uint64_t row_mask, std::span<const uint16_t> queries) override;
  void add_block(size_t block, uint64_t row_mask) override;
  void add_duplicates(size_t block, uint64_t row_mask, std::span<const uint16_t> queries,
                      uint32_t representative, int64_t min_id) override;
  void flush() override;
  void tighten_thresholds(size_t first, size_t end) override;
  const double* thresholds() const override { return reduction_->thresholds().values(); }

  bool is_cancelled() const override { return context_.progress.is_cancelled(); }

  void enqueue(size_t block, uint64_t row_mask, std::span<const uint16_t> queries,
               bool copies_queries);
  void screen_queued(size_t max_deferred);
  void run_checkpoint();
  void run_seed_tasks(ScanPipeline::StageCursor& cursor);
  void enter_stage(const Stage& stage);
  void set_screen(ScreenId id);

  Scratch scratch_;
  const SearchContext& context_;
  const PreparedPlan& plan_;
  PlanRecorder& recorder_;
  const QueryBatch& batch_;
  ScanPipeline& pipeline_;
  const bool has_rising_threshold_;
  const std::unique_ptr<Reduction> reduction_;

  const Stage* stage_ = nullptr;
  std::unique_ptr<Screen> screen_;
  Escalation escalation_ = {};
  size_t rescored_before_screen_ = 0;  // The rescorer's count when the current screen started.
  size_t screened_count_ = 0;  // The (query, block) pairs that the current screen has processed.
  size_t screened_at_checkpoint_ = 0;  // Its value at the last checkpoint.

  BlockTask tasks_[kMaxTasks + kLookahead];
  // `queued_query_count_` is the total length of the query lists of the queued tasks.
  size_t queued_task_count_ = 0, queued_query_count_ = 0;
  uint16_t* const queued_query_lists_;  // Storage for the query lists of the queued tasks.
};

}  // namespace exactknn
