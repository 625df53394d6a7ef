#include "driver/scan.h"

#include "plan/cost_model.h"
#include "sources/sources.h"

namespace exactknn {
namespace {

constexpr auto kAllQueries = [] {
  std::array<uint16_t, kMaxBatchQueries> all{};
  for (size_t q = 0; q < all.size(); ++q) all[q] = static_cast<uint16_t>(q);
  return all;
}();

// The queued tasks are screened once they have this many queries in total.
constexpr size_t kFlushQueryCount = get_max_queued_queries(0);

}  // namespace

ScanPipeline::ScanPipeline(const PlannedSearch& search, const QueryBatch& batch) {
  const SearchSpec& spec = search.spec;
  const Plan& plan = search.plan;
  for (const Stage& stage : plan.stages) {
    const size_t first = std::max(stage.first, batch.first_position),
                 end = std::min(stage.end, batch.positions.count);
    if (first >= end) continue;
    cursors[count].stage = &stage;
    cursors[count++].source = create_row_source(
        stage.source, {.context = search.context,
                       .batch = batch,
                       .first = first,
                       .end = end,
                       .chunk_blocks = plan.chunk_blocks,
                       .is_shared = plan.splits_items(),
                       .seed_row_count = spec.has_rising_threshold ? spec.result_count : 0,
                       .can_skip_blocks = spec.coverage != PairCoverage::kSymmetric});
  }
}

bool ScanPipeline::is_exhausted() const {
  return count == 0 || cursors[count - 1].next_chunk >= cursors[count - 1].source->chunk_count();
}

Scan::Scan(const PlannedSearch& search, const QueryBatch& batch, ScanPipeline& pipeline,
           Scan* leader)
    : context_(search.context),
      plan_(search.plan),
      recorder_(search.recorder),
      batch_(batch),
      pipeline_(pipeline),
      has_rising_threshold_(search.spec.has_rising_threshold),
      reduction_(search.spec.create_reduction(
          {context_, batch, scratch_,
           plan_.splits_items() ? static_cast<size_t>(plan_.thread_count) : 1,
           leader ? leader->reduction_.get() : nullptr})),
      queued_query_lists_(scratch_.allocate<uint16_t>(get_max_queued_queries(batch.count))) {}

void Scan::set_screen(ScreenId id) {
  screen_queued(0);
  for (size_t q = 0; screen_ && q < batch_.count; ++q) reduction_->flush_candidates(q);
  recorder_.record_scan({stage_->source, id});
  const ScreenKind& kind = get_screen_kind(context_.kernels, id);
  screen_ = kind.create(plan_.get_screen_setup(kind, *stage_, batch_, scratch_));
  reduction_->set_score_maps(screen_->score_maps());
  Workload workload = plan_.get_workload(*stage_);
  workload.query_count = std::min(workload.query_count, static_cast<double>(batch_.count));
  escalation_ =
      stage_->allows_escalation ? get_escalation(id, workload) : Escalation{id, kInfinity};
  rescored_before_screen_ = reduction_->rescorer().rescored_count();
  screened_count_ = screened_at_checkpoint_ = 0;
}

void Scan::enter_stage(const Stage& stage) {
  if (std::exchange(stage_, &stage) != &stage) set_screen(stage.screen);
}

void Scan::add_block(size_t block, uint64_t row_mask) {
  enqueue(block, row_mask, {kAllQueries.data(), batch_.count}, false);
}

void Scan::add_block(size_t block, uint64_t row_mask, std::span<const uint16_t> queries) {
  enqueue(block, row_mask, queries, true);
}

void Scan::add_duplicates(size_t block, uint64_t row_mask, std::span<const uint16_t> queries,
                          uint32_t representative, int64_t min_id) {
  recorder_.record_duplicate_block();
  uint32_t positions[kBlockRows];
  const std::span allowed_positions(
      positions, list_positions(batch_.positions.apply_mask(block, row_mask), block, positions));
  for (const uint16_t q : queries)
    reduction_->add_duplicates(q, allowed_positions, representative, min_id);
  if (queries.size() > 8 || block % 64 == 0) context_.progress.poll();
}

void Scan::enqueue(size_t block, uint64_t row_mask, std::span<const uint16_t> queries,
                   bool copies_queries) {
  row_mask = batch_.positions.apply_mask(block, row_mask);
  if (row_mask == 0 || queries.empty()) return;
  const uint16_t* list = queries.data();
  if (copies_queries)
    list = std::copy(queries.begin(), queries.end(), queued_query_lists_ + queued_queries_) -
           queries.size();
  tasks_[queued_task_count_++] = {static_cast<uint32_t>(block),
                                  static_cast<uint32_t>(queries.size()), list, row_mask};
  queued_queries_ += queries.size();
  if (queued_task_count_ == std::size(tasks_) ||
      queued_queries_ - queries.size() >= kFlushQueryCount ||
      queued_queries_ > kFlushQueryCount + batch_.count) {
    screen_queued(kLookahead);
    if (screened_count_ - screened_at_checkpoint_ >= 2 * plan_.chunk_blocks * batch_.count)
      run_checkpoint();
  }
}

// Screens the queued tasks. Up to `max_deferred` of the last ones are only prefetched, and move to
// the front of the queue for the next call.
void Scan::screen_queued(size_t max_deferred) {
  size_t count = queued_task_count_, deferred_queries = 0;
  while (queued_task_count_ - count < max_deferred && count > 0 &&
         (count == queued_task_count_ || deferred_queries + tasks_[count - 1].count < kMaxTasks)) {
    deferred_queries += tasks_[--count].count;
  }
  if (count == 0) return;
  if (!is_cancelled()) screen_->run({tasks_, queued_task_count_}, count, *reduction_);
  screened_count_ += queued_queries_ - deferred_queries;
  queued_queries_ = 0;
  for (size_t i = count; i < queued_task_count_; ++i) {
    BlockTask& task = tasks_[i - count] = tasks_[i];
    if (task.queries != kAllQueries.data()) {
      task.queries = static_cast<uint16_t*>(
          std::memmove(queued_query_lists_ + queued_queries_, task.queries, 2 * task.count));
    }
    queued_queries_ += task.count;
  }
  queued_task_count_ -= count;
}

void Scan::flush() {
  screen_queued(0);
  if (screened_count_ - screened_at_checkpoint_ >= 2 * plan_.chunk_blocks * batch_.count)
    run_checkpoint();
}

void Scan::tighten_thresholds(size_t first, size_t end) {
  for (size_t q = first; q < end; ++q) reduction_->tighten_threshold(q);
}

// Exchanges thresholds with the other workers, polls for cancellation, and escalates to a finer
// screen if the current one has exceeded its rescoring budget.
void Scan::run_checkpoint() {
  screened_at_checkpoint_ = screened_count_;
  reduction_->thresholds().synchronize_all();
  context_.progress.poll();
  const double budget = get_rescoring_budget(
      escalation_, stage_->size, static_cast<double>(batch_.count),
      static_cast<double>(screened_count_ * kBlockRows), has_rising_threshold_);
  const size_t rescored_count = reduction_->rescorer().rescored_count() - rescored_before_screen_;
  if (static_cast<double>(rescored_count) > budget) set_screen(escalation_.finer_screen);
}

void Scan::run_seed_tasks(ScanPipeline::StageCursor& cursor) {
  const size_t seed_task_count = cursor.source->seed_task_count();
  if (seed_task_count == 0) return;
  enter_stage(*cursor.stage);
  for (size_t seed_task; !is_cancelled() && (seed_task = cursor.next_seed_task++) < seed_task_count;
       ++cursor.finished_seed_tasks) {
    cursor.source->run_seed_task(seed_task, *this);
    reduction_->thresholds().synchronize_all();
  }
  // Waits for the other workers' seed tasks. They take microseconds, and scanning a chunk without
  // their thresholds would take longer.
  for (size_t spin_count = 0; cursor.finished_seed_tasks < seed_task_count && !is_cancelled();
       ++spin_count) {
    if (spin_count > 1 << 16) std::this_thread::yield();
  }
  if (!plan_.order.layout->levels.empty()) reduction_->enable_eager_rescoring();
  reduction_->thresholds().synchronize_all();
}

void Scan::run(bool is_only_worker) {
  for (ScanPipeline::StageCursor& cursor : std::span(pipeline_.cursors.data(), pipeline_.count)) {
    run_seed_tasks(cursor);
    const size_t chunk_count = cursor.source->chunk_count();
    for (size_t chunk; !is_cancelled() && (chunk = cursor.next_chunk++) < chunk_count;) {
      enter_stage(*cursor.stage);
      cursor.source->enumerate_chunk(chunk, *this);
      screen_queued(kLookahead);
      if (&cursor == &pipeline_.cursors[0])
        context_.progress.advance(batch_.count * Progress::kStepsPerUnit / chunk_count);
      run_checkpoint();
    }
  }
  screen_queued(0);
  const bool has_large_results = plan_.stages[0].size.result_count > kMaxGroupedOutputResults;
  for (size_t q = 0; q < batch_.count && !is_cancelled(); ++q) {
    reduction_->flush_candidates(q);
    reduction_->finish(q);
    if (!has_large_results) continue;
    if (is_only_worker && !is_cancelled()) reduction_->deliver(q);
    context_.progress.poll();
  }
  if (is_only_worker && !has_large_results) deliver();
}

void Scan::deliver() {
  context_.progress.poll();
  for (size_t q = 0; q < batch_.count && !is_cancelled(); ++q) reduction_->deliver(q);
}

}  // namespace exactknn
