#include "platform/pool.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "platform/float_mode.h"

namespace exactknn {
namespace {

// Waking a sleeping thread takes about as long as a small search, so an idle thread spins for this
// long before it sleeps.
constexpr std::chrono::microseconds kSpinDuration{100};

template <class Condition>
bool spin_until(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + kSpinDuration;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

// Spins first, because the lock is held for nanoseconds, far less than sleeping on it would take.
std::unique_lock<std::mutex> acquire_lock(std::mutex& mutex) {
  if (!spin_until([&] { return mutex.try_lock(); })) mutex.lock();
  return {mutex, std::adopt_lock};
}

class Pool {
 public:
  void run(const Job& job) {
    ActiveJob active{job};
    {
      const auto lock = acquire_lock(mutex_);
      start_workers(job.threads - 1);
      jobs_.push_back(&active);
      ++busy_count_;
      ++generation_;
    }
    for (int i = 1; i < job.threads; ++i) job_added_.notify_one();
    run_guarded(active, [&] {
      while (job.step(false) && !active.is_exhausted) continue;
    });
    {
      const auto lock = acquire_lock(mutex_);
      active.is_exhausted = true;
      std::erase(jobs_, &active);
      --busy_count_;
      if (!jobs_.empty()) job_added_.notify_one();
    }
    const auto has_no_workers = [&] { return active.worker_count == 0; };
    while (!spin_until(has_no_workers)) {
      auto lock = acquire_lock(mutex_);
      if (worker_left_.wait_for(lock, kPollInterval, has_no_workers) || active.error) continue;
      lock.unlock();
      run_guarded(active, job.poll);
    }
    if (active.error) std::rethrow_exception(active.error);
  }

  void wake_workers(int threads) {
    {
      const auto lock = acquire_lock(mutex_);
      if (busy_count_ > 0) return;
      ++generation_;
    }
    for (int i = 1; i < threads; ++i) job_added_.notify_one();
  }

 private:
  struct ActiveJob {
    const Job& job;
    std::atomic<int> worker_count = 0;
    std::atomic<bool> is_exhausted = false;
    std::exception_ptr error = nullptr;
  };

  template <class Function>
  void run_guarded(ActiveJob& active, const Function& function) {
    try {
      function();
    } catch (...) {
      active.job.cancel();
      const auto lock = acquire_lock(mutex_);
      active.is_exhausted = true;
      if (!active.error) active.error = std::current_exception();
    }
  }

  // The C++ runtime allocates a thread's exception state on first use, and glibc aborts if that
  // fails. So a new worker checks that memory is available and then forces that allocation, while
  // the thread that created it waits. Returns false if there is no memory.
  static bool initialize_exception_state() {
    void* volatile allocation = std::malloc(size_t{1} << 16);
    if (!allocation) return false;
    std::free(allocation);
    [[maybe_unused]] const volatile int unwinding = std::uncaught_exceptions();
    return true;
  }

  // Grows the pool to `worker_count` workers. If a thread cannot start, the job runs on fewer.
  void start_workers(int worker_count) {
    enum StartState { kPending, kRunning, kFailed };
    for (; worker_count_ < worker_count; ++worker_count_) {
      std::atomic<StartState> start_state = kPending;
      try {
        std::thread([this, &start_state] {
          const bool is_ready = initialize_exception_state();
          start_state = is_ready ? kRunning : kFailed;
          if (is_ready) run_worker();
        }).detach();
      } catch (const std::system_error&) {
        return;
      }
      while (start_state == kPending) std::this_thread::yield();
      if (start_state == kFailed) return;
    }
  }

  ActiveJob* find_joinable_job() const {
    const auto found = std::find_if(jobs_.begin(), jobs_.end(), [&](const ActiveJob* active) {
      return !active->is_exhausted && busy_count_ < active->job.threads;
    });
    return found == jobs_.end() ? nullptr : *found;
  }

  void run_worker() {
    const DefaultFloatMode mode;
    auto lock = acquire_lock(mutex_);
    for (;;) {
      ActiveJob* active = find_joinable_job();
      if (!active) {
        const unsigned seen_generation = generation_;
        const bool has_idle_core = busy_count_ <= worker_count_;
        lock.unlock();
        const bool has_new_job =
            has_idle_core && spin_until([&] { return generation_ != seen_generation; });
        lock = acquire_lock(mutex_);
        if (!has_new_job)
          job_added_.wait(lock,
                          [&] { return generation_ != seen_generation || find_joinable_job(); });
        continue;
      }
      ++active->worker_count;
      ++busy_count_;
      lock.unlock();
      run_guarded(*active, [&] {
        if (!active->job.step(true)) active->is_exhausted = true;
      });
      lock = acquire_lock(mutex_);
      --busy_count_;
      --active->worker_count;  // After this, the caller may destroy the job.
      worker_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_added_, worker_left_;
  std::vector<ActiveJob*> jobs_;
  int worker_count_ = 0;
  int busy_count_ = 0;  // The calling threads and workers that are running a job.
  std::atomic<unsigned> generation_ = 0;
};

// Never destroyed, because searches may still be running at exit. A forked child has none of the
// pool's threads, and its lock may be held, so the child leaks the pool and creates a new one.
std::atomic<Pool*> current_pool = nullptr;
#if !defined(_WIN32)
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });
#endif

Pool& get_pool() {
  Pool* existing = current_pool;
  if (existing) return *existing;
  auto created = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, created.get()) ? *created.release()
                                                                       : *existing;
}

}  // namespace

void run_job(const Job& job) {
  if (job.threads > 1) return get_pool().run(job);
  while (job.step(false)) continue;
}

void wake_workers(int threads) { get_pool().wake_workers(threads); }

void parallel_for(size_t count, int threads, const std::function<void()>& poll,
                  const std::function<void(size_t)>& function) {
  std::atomic<size_t> next_index = 0;
  const auto step = [&](bool is_worker) {
    // A worker stays for the whole job, because each return to the pool takes its lock.
    for (size_t i; (i = next_index++) < count;) {
      function(i);
      if (!is_worker) poll();
    }
    return false;
  };
  const auto thread_count =
      static_cast<int>(std::min(count, static_cast<size_t>(std::max(threads, 1))));
  run_job({thread_count, step, poll, [&] { next_index = count; }});
}

}  // namespace exactknn
