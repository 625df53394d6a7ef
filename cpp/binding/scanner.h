// The Scanner of exactknn/_backends/protocol.py. Each method converts its arguments, allocates its
// outputs, and calls the core without the GIL.
#pragma once

#include <utility>

#include "binding/gil.h"
#include "binding/protocol.h"

namespace exactknn::binding {

class Scanner {
 public:
  Scanner(const py::tuple& items, int threads, const Kernels* kernels)
      : items_owner_(items), items_(to_items(items)), threads_(threads), kernels_(kernels) {}

  py::tuple search_top_k(const py::array& query_array, size_t k, py::handle filter,
                         py::handle progress_callback) const {
    const Vectors queries = to_vectors(query_array);
    // A 1-D query gets 1-D results.
    const size_t shape[] = {queries.rows, k};
    const size_t* const first_axis = shape + (query_array.ndim() == 1);
    const OutputArray<int64_t> ids({first_axis, std::end(shape)});
    const OutputArray<double> scores({first_axis, std::end(shape)});
    unsigned status_flags = 0;
    run(to_filter(filter, row_count(), queries.rows), progress_callback,
        [&](const Options& options) {
          status_flags = top_k(items_, queries, k, ids.data, scores.data, options);
        });
    return py::make_tuple(ids.array, scores.array, status_flags);
  }

  py::tuple search_neighbors(py::handle row_array, size_t k, py::handle filter,
                             py::handle progress_callback) const {
    const std::span rows = to_span<int64_t>(row_array, "rows");
    const OutputArray<int64_t> ids({rows.size(), k});
    const OutputArray<double> scores({rows.size(), k});
    run(to_filter(filter, row_count(), rows.size()), progress_callback,
        [&](const Options& options) {
          exactknn::search_neighbors(items_, rows, k, ids.data, scores.data, options);
        });
    return py::make_tuple(ids.array, scores.array);
  }

  // The threshold of each query is in `filter`.
  py::tuple search_threshold(const py::array& query_array, size_t max_results, py::handle filter,
                             py::handle progress_callback) const {
    const Vectors queries = to_vectors(query_array);
    std::vector<std::vector<Match>> matches;
    const OutputArray<int64_t> offsets({queries.rows + 1});
    unsigned status_flags = 0;
    run(to_filter(filter, row_count(), queries.rows), progress_callback,
        [&](const Options& options) {
          const double threshold = get_metric(items_.measure).loosest_threshold();
          status_flags =
              exactknn::search_threshold(items_, queries, threshold, max_results, matches, options);
          offsets.data[0] = 0;
          for (size_t q = 0; q < queries.rows; ++q)
            offsets.data[q + 1] = offsets.data[q] + std::ssize(matches[q]);
        });
    const auto match_count = static_cast<size_t>(offsets.data[queries.rows]);
    const OutputArray<int64_t> ids({match_count});
    const OutputArray<double> scores({match_count});
    run({}, progress_callback, [&](const Options&) {
      for (size_t index = 0; std::vector<Match>& query_matches : matches) {
        // Each list is freed once it is copied, which limits the peak memory.
        for (const Match& match : std::exchange(query_matches, {})) {
          ids.data[index] = match.id;
          scores.data[index++] = match.score;
        }
      }
    });
    return py::make_tuple(offsets.array, ids.array, scores.array, status_flags);
  }

  py::tuple compute_ranks(const py::array& query_array, const py::array& id_array,
                          py::handle score_array, py::handle filter,
                          py::handle progress_callback) const {
    const Vectors queries = to_vectors(query_array);
    const size_t width = get_column_count(id_array, "ids"), size = queries.rows * width;
    const int64_t* ids = to_span<int64_t>(id_array, "ids", size).data();
    const double* scores = to_span<double>(score_array, "scores", size).data();
    const OutputArray<int64_t> ranks({queries.rows, width});
    unsigned status_flags = 0;
    run(to_filter(filter, row_count(), queries.rows), progress_callback,
        [&](const Options& options) {
          status_flags =
              exactknn::compute_ranks(items_, queries, ids, scores, width, ranks.data, options);
        });
    return py::make_tuple(ranks.array, status_flags);
  }

  py::tuple compute_scores(const py::array& query_array, const py::array& row_array,
                           py::handle progress_callback) const {
    const Vectors queries = to_vectors(query_array);
    const size_t width = get_column_count(row_array, "rows");
    const int64_t* rows = to_span<int64_t>(row_array, "rows", queries.rows * width).data();
    const OutputArray<double> scores({queries.rows, width});
    unsigned status_flags = 0;
    run({}, progress_callback, [&](const Options& options) {
      status_flags = exactknn::compute_scores(items_, queries, rows, width, scores.data, options);
    });
    return py::make_tuple(scores.array, status_flags);
  }

  py::tuple find_pairs(double threshold, size_t max_results, py::handle allow,
                       py::handle progress_callback) const {
    // The outputs are allocated without the GIL. NumPy takes ownership of them afterwards.
    std::unique_ptr<AlignedBytes> i, j, scores;
    const auto allocate = [&](size_t count) {
      i = std::make_unique<AlignedBytes>(count * sizeof(int64_t));
      j = std::make_unique<AlignedBytes>(count * sizeof(int64_t));
      scores = std::make_unique<AlignedBytes>(count * sizeof(double));
      return PairArrays{reinterpret_cast<int64_t*>(i->data()),
                        reinterpret_cast<int64_t*>(j->data()),
                        reinterpret_cast<double*>(scores->data())};
    };
    unsigned status_flags = 0;
    run({to_allowed_rows(allow, row_count(), 0)}, progress_callback, [&](const Options& options) {
      status_flags = exactknn::find_pairs(items_, threshold, max_results, allocate, options);
    });
    if (status_flags & kResultLimitExceeded) allocate(0);
    return py::make_tuple(move_to_array<int64_t>(std::move(i)),
                          move_to_array<int64_t>(std::move(j)),
                          move_to_array<double>(std::move(scores)), status_flags);
  }

  py::array find_components(double threshold, py::handle allow,
                            py::handle progress_callback) const {
    const OutputArray<int64_t> min_ids({row_count()});
    run({to_allowed_rows(allow, row_count(), 0)}, progress_callback, [&](const Options& options) {
      exactknn::find_components(items_, threshold, min_ids.data, options);
    });
    return min_ids.array;
  }

  std::unique_ptr<Layout> build_layout(int threads, py::handle progress_callback,
                                       const Layout* previous,
                                       py::handle previous_row_array) const {
    const std::span previous_rows = to_span<int64_t>(previous_row_array, "previous_rows");
    std::unique_ptr<Layout> layout;
    run({}, progress_callback, [&](Options options) {
      options.threads = threads;
      layout = exactknn::build_layout(items_, options, previous, previous_rows);
    });
    return layout;
  }

  double estimate_amortization(size_t query_count) const {
    return exactknn::estimate_amortization(items_, query_count, *kernels_);
  }

  std::shared_ptr<TestHooks> test_hooks;  // Set only by binding/test_hooks.h.

 private:
  size_t row_count() const { return items_.vectors.rows; }

  template <class Function>
  void run(const Filter& filter, py::handle progress_callback, const Function& function) const {
    run_without_gil(progress_callback, [&](const auto& poll) {
      function(Options{filter, threads_, kernels_, std::cref(poll), test_hooks.get()});
    });
  }

  py::tuple items_owner_;  // Keeps alive everything that `items_` points to.
  Items items_;
  int threads_;
  const Kernels* kernels_;
};

}  // namespace exactknn::binding
