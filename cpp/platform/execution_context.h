// The resources of one call into the core: threads, kernels, progress reporting and cancellation.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "exactknn/vectors.h"
#include "platform/float_mode.h"
#include "platform/memory.h"
#include "platform/pool.h"

namespace exactknn {

using ProgressCallback = std::function<void(double)>;

// The state that every worker of a call updates. It is lock-free.
class Progress {
 public:
  // A unit of work is a query, or a whole layout. Steps are its fixed-point fractions.
  static constexpr size_t kStepsPerUnit = 1 << 16;

  Progress(size_t unit_count, const ProgressCallback& callback)
      : total_steps_(static_cast<double>(std::max<size_t>(unit_count, 1)) * kStepsPerUnit),
        callback_(callback) {}

  void set_status_flags(unsigned flags) {
    if ((status_flags() & flags) != flags) status_flags_ |= flags;
  }
  unsigned status_flags() const { return status_flags_.load(std::memory_order_relaxed); }

  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_.load(std::memory_order_relaxed); }

  // Returns the new total.
  size_t add_results(size_t count) { return result_count_ += count; }

  void advance(size_t steps) { completed_steps_.fetch_add(steps, std::memory_order_relaxed); }

  // Invokes the callback, if this is the calling thread and kPollInterval has passed. It may throw.
  void poll() {
    if (!callback_ || std::this_thread::get_id() != calling_thread_) return;
    if (Clock::now() - last_poll_ < kPollInterval) return;
    callback_(static_cast<double>(completed_steps_) / total_steps_);
    last_poll_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  const double total_steps_;
  const ProgressCallback& callback_;
  const std::thread::id calling_thread_ = std::this_thread::get_id();
  Clock::time_point last_poll_ = Clock::now();
  std::atomic<unsigned> status_flags_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  // The counters are written often, so they do not share a cache line with the flags.
  alignas(kCacheLine) std::atomic<size_t> result_count_ = 0;
  std::atomic<size_t> completed_steps_ = 0;
};

// Create it on the calling thread. That thread uses the default floating-point mode until the
// context is destroyed.
struct ExecutionContext {
  ExecutionContext(int thread_limit, const Kernels& selected_kernels,
                   const ProgressCallback& progress_callback, size_t unit_count = 1)
      : max_threads(std::max(thread_limit, 1)),
        kernels(selected_kernels),
        progress(unit_count, progress_callback) {}

  // Calls function(i) for each i below `count`, in parallel, and polls between calls.
  void parallel_for(size_t count, const std::function<void(size_t)>& function) const {
    exactknn::parallel_for(count, max_threads, [this] { progress.poll(); }, function);
  }

  const DefaultFloatMode float_mode;
  const int max_threads;
  const Kernels& kernels;
  mutable Progress progress;
};

}  // namespace exactknn
