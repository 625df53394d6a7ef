"""A pool of worker threads, which share the tasks of a call with the calling thread.

ThreadPoolExecutor rejects work once the main thread has ended, which would break a service whose
other threads keep running, and it cannot be reused after ``fork``.

Calls share no lock, and a caller waits only for workers that were idle and joined its own job.
So a signal handler or a finalizer may start another call at any point, on any thread.
"""

import _thread
import contextlib
import mmap
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from exactknn._backends.numba.jit import is_compiling_on_this_thread
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._runtime.fork import register_lock_owner
from exactknn._types import ProgressCallback

# If a new thread can allocate its stack but little more, it dies during startup, or glibc aborts
# the process. This much free address space covers a stack and a malloc arena, with a wide margin.
_WORKER_STARTUP_BYTES = 2**27


class _Job[Task]:
    def __init__(
        self, process_tasks: Callable[[Iterator[Task]], None], tasks: Sequence[Task], threads: int
    ) -> None:
        # None once the caller has finished, after which no worker may join.
        self.process_tasks: Callable[[Iterator[Task]], None] | None = process_tasks
        self.pending_tasks = deque(tasks)
        self.task_count = len(tasks)
        self.threads = threads
        self.worker_locks: list[threading.Lock] = []  # Each is held until its worker is done.
        self.error: BaseException | None = None

    def iter_tasks(self, progress_callback: ProgressCallback | None) -> Iterator[Task]:
        """Takes tasks for one thread from the shared queue, until that is empty."""
        while True:
            try:
                task = self.pending_tasks.popleft()
            except IndexError:
                return
            yield task
            if progress_callback:
                progress_callback(1 - len(self.pending_tasks) / self.task_count)


class _Pool:
    def __init__(self) -> None:
        register_lock_owner(self)

    def reset_locks(self) -> None:
        """Also forgets the workers, which a forked child does not have."""
        self._jobs: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()
        self._startup_locks: dict[int, object] = {}  # By worker index.
        self._busy_thread_ids: set[int] = set()  # Callers and workers, of all jobs.

    def run_tasks[Task](
        self,
        process_tasks: Callable[[Iterator[Task]], None],
        tasks: Sequence[Task],
        threads: int,
        progress_callback: ProgressCallback | None,
    ) -> None:
        """Calls ``process_tasks`` on this thread and on up to ``threads - 1`` idle workers.

        Each call gets an iterator, and each task appears in exactly one of them.
        """
        job = _Job(process_tasks, tasks, min(threads, len(tasks)))
        try:
            self._busy_thread_ids.add(threading.get_ident())
            # A worker that had to compile a kernel would deadlock with a caller in the compiler.
            if job.threads > 1 and not is_compiling_on_this_thread():
                for worker_index in range(job.threads - 1):
                    if not self._ensure_worker(worker_index):
                        break
                    self._jobs.put(job)
            process_tasks(job.iter_tasks(progress_callback))
        finally:
            # After an exception the workers' results are unused, so Ctrl-C need not wait for them.
            job.process_tasks = None
            job.pending_tasks.clear()
            self._busy_thread_ids.discard(threading.get_ident())
        for worker_lock in job.worker_locks:
            worker_lock.acquire()
        if job.error:
            raise job.error

    def _ensure_worker(self, worker_index: int) -> bool:
        """Starts the worker unless it exists. Returns False if it cannot be started."""
        startup_lock = threading.Lock()
        # setdefault is atomic, so only one of several concurrent callers starts the worker.
        if self._startup_locks.setdefault(worker_index, startup_lock) is startup_lock:
            startup_lock.acquire()
            try:
                mmap.mmap(-1, _WORKER_STARTUP_BYTES).close()
                # Thread.start() would block forever if the thread died during startup.
                _thread.start_new_thread(self._run_worker, (startup_lock,))
            except OSError, RuntimeError, MemoryError:  # Fewer threads give the same result.
                del self._startup_locks[worker_index]
                return False
            # Until the worker runs, the caller must not use up the address space that was free.
            startup_lock.acquire(timeout=1)
        return True

    def _run_worker(self, startup_lock: _thread.LockType) -> None:
        startup_lock.release()
        while True:
            with contextlib.suppress(MemoryError, RuntimeError):  # Allocating a lock can fail.
                self._join_job(self._jobs.get())

    def _join_job[Task](self, job: _Job[Task]) -> None:
        worker_lock = threading.Lock()
        with worker_lock:
            # Register before reading process_tasks. Then either the caller sees this lock and
            # waits for it, or it has already set process_tasks to None.
            job.worker_locks.append(worker_lock)
            process_tasks = job.process_tasks
            if process_tasks is None or len(self._busy_thread_ids) >= job.threads:
                return
            try:
                self._busy_thread_ids.add(threading.get_ident())
                with use_ieee_arithmetic():
                    process_tasks(job.iter_tasks(None))
            except BaseException as error:
                job.error = error
                job.pending_tasks.clear()
            finally:
                self._busy_thread_ids.discard(threading.get_ident())


run_tasks = _Pool().run_tasks
