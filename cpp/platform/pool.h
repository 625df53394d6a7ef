// The process's one pool of worker threads. It sleeps when idle, and is recreated after fork.
#pragma once

#include <chrono>
#include <functional>

namespace exactknn {

inline constexpr std::chrono::milliseconds kPollInterval{25};

// Whether a thread that terminates itself, as with pthread_exit, runs its destructors first.
#if defined(_WIN32)
inline constexpr bool kThreadExitUnwindsStack = false;
#else
inline constexpr bool kThreadExitUnwindsStack = true;
#endif

// run_job calls `step` repeatedly, on the calling thread and on up to threads - 1 workers, until it
// returns false, which means that no work is left to start. It then waits for the workers, and
// calls `poll` every kPollInterval.
//
// The calling thread takes at least one step, and must be able to finish the job alone. A worker
// takes a step only while fewer than `threads` threads are busy in the whole pool, so concurrent
// callers share the cores. The first exception calls `cancel`, and is rethrown once the workers
// have left.
struct Job {
  int threads;
  std::function<bool(bool is_worker)> step;
  std::function<void()> poll = [] {};
  std::function<void()> cancel = [] {};
};

void run_job(const Job& job);

// Wakes the workers a few microseconds before a job starts, to hide their wake-up latency.
void wake_workers(int threads);

// Calls function(i) for each i below `count`, and `poll` between calls on the calling thread.
// Either may throw to stop the loop.
void parallel_for(size_t count, int threads, const std::function<void()>& poll,
                  const std::function<void(size_t)>& function);

}  // namespace exactknn
