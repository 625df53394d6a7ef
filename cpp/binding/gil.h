// Runs the core without the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "platform/pool.h"

namespace exactknn::binding {

namespace py = pybind11;

// During shutdown, some Python versions terminate a thread that acquires the GIL by unwinding its
// stack, which could abort in a destructor or touch freed objects. Such a thread sleeps until the
// process exits instead.
inline void acquire_gil(PyThreadState* state) {
  struct WaitForExit {
    bool is_armed = true;
    ~WaitForExit() {
      while (is_armed) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.is_armed = false;
}

// Permission to acquire the GIL in the middle of a search. On Windows, Python terminates such a
// thread without unwinding, and frees a stack that the workers of its search still use. So from
// just before shutdown, only the exiting thread has that permission.
class PollPermit {
 public:
  explicit PollPermit(const PyThreadState* thread_) : thread_state_(thread_) { ++holder_count_; }
  ~PollPermit() { --holder_count_; }
  PollPermit(const PollPermit&) = delete;
  PollPermit& operator=(const PollPermit&) = delete;

  explicit operator bool() const { return !exiting_thread_ || exiting_thread_ == thread_state_; }

  static void revoke_at_exit() {
    if (kThreadExitUnwindsStack) return;
    py::module_::import("atexit").attr("register")(py::cpp_function(revoke));
  }

 private:
  // Waits for the polls in progress. The timeout keeps a blocked callback from preventing exit.
  static void revoke() {
    using namespace std::chrono_literals;
    exiting_thread_ = PyThreadState_Get();
    const py::gil_scoped_release released;
    const auto end = std::chrono::steady_clock::now() + 1s;
    while (holder_count_ > 0 && std::chrono::steady_clock::now() < end)
      std::this_thread::sleep_for(1ms);
  }

  static inline std::atomic<int> holder_count_ = 0;
  static inline std::atomic<const PyThreadState*> exiting_thread_ = nullptr;
  const PyThreadState* thread_state_;
};

// Calls function(poll) without the GIL. poll(fraction) acquires the GIL, runs the signal handlers
// and `progress_callback`, and throws if either raises.
template <class Function>
void run_without_gil(py::handle progress_callback, const Function& function) {
  struct PythonError {};
  PyThreadState* state = PyEval_SaveThread();
  const auto poll = [&](double fraction) {
    const PollPermit permit(state);
    if (!permit) return;
    acquire_gil(state);
    bool has_raised = PyErr_CheckSignals() != 0;
    if (!has_raised && !progress_callback.is_none()) {
      PyObject* result = PyObject_CallFunction(progress_callback.ptr(), "d", fraction);
      has_raised = !result;
      Py_XDECREF(result);
    }
    state = PyEval_SaveThread();
    if (has_raised) throw PythonError{};
  };
  std::exception_ptr error;
  try {
    function(poll);
  } catch (...) {
    error = std::current_exception();
  }
  acquire_gil(state);
  if (PyErr_Occurred()) throw py::error_already_set();
  if (error) std::rethrow_exception(error);
}

}  // namespace exactknn::binding
