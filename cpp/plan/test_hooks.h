// Lets a test override parts of a plan, and read the plans that ran.
#pragma once

#include <mutex>

#include "layout/builder.h"
#include "plan/plan.h"

namespace exactknn {

// A field that is set replaces the planner's choice, in every search where that value is valid.
struct PlanOverrides {
  std::optional<ReductionKind> reduction = {};  // Chooses among kTopK, kSymmetric and kAssign.
  std::optional<RowOrder> row_order = {};
  std::optional<AllowStrategy> allow = {};
  std::optional<RowSourceKind> layout_source = {};  // kTree or kUnprunedTree.
  std::optional<ScreenId> screen = {};
  bool allows_escalation = false;  // Whether a scan may leave the overridden screen.
  std::optional<bool> encodes_upfront = {};
  std::optional<ThreadSplit> thread_split = {};
};

// A plan, and what its scans did at run time.
struct ExecutedPlan {
  // A screen that received the blocks of a row source.
  struct Scan {
    RowSourceKind source;
    ScreenId screen;

    bool operator==(const Scan&) const = default;
  };

  Plan plan;
  std::vector<Scan> scans = {};  // Without repeats, and including any escalations.
  bool used_duplicate_blocks = false;
};

inline std::string to_string(const ExecutedPlan& executed) {
  std::string text = to_string(executed.plan);
  for (const auto [source, screen] : executed.scans) {
    text += concatenate("\n  executed: source=", get_name(source), " screen=", get_name(screen));
  }
  return text;
}

// A search with hooks always uses all of its threads, however small it is.
struct TestHooks {
  PlanOverrides plan = {};
  LayoutOverrides layout = {};
  bool records_plans = true;
  std::vector<ExecutedPlan> executed_plans = {};  // In order of completion.
  std::mutex mutex = {};                          // Guards `executed_plans`.
};

// Collects what the workers of one search do, if the search has hooks. It is thread-safe.
class PlanRecorder {
 public:
  PlanRecorder(const SearchContext& context, const Plan& plan)
      : hooks_(context.test_hooks && context.test_hooks->records_plans ? context.test_hooks
                                                                       : nullptr),
        record_(hooks_ ? new ExecutedPlan{plan} : nullptr) {}

  void record_scan(ExecutedPlan::Scan scan) {
    if (!hooks_) return;
    const std::lock_guard lock(hooks_->mutex);
    if (std::ranges::count(record_->scans, scan) == 0) record_->scans.push_back(scan);
  }

  void record_duplicate_block() {
    if (!hooks_) return;
    const std::lock_guard lock(hooks_->mutex);
    record_->used_duplicate_blocks = true;
  }

  // Call it once, after the last worker has finished.
  void publish() {
    if (!hooks_) return;
    const std::lock_guard lock(hooks_->mutex);
    hooks_->executed_plans.push_back(std::move(*record_));
  }

 private:
  TestHooks* const hooks_;
  const std::unique_ptr<ExecutedPlan> record_;
};

}  // namespace exactknn
