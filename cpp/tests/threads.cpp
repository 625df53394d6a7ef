// Searches from several threads while another adds and removes rows, and cancels a search.
// ThreadSanitizer runs this test.
#include <atomic>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "plan/test_hooks.h"
#include "tests/support.h"

using namespace exactknn;
using namespace exactknn::test;

int main() {
  constexpr size_t kRows = 12000, kFirstRows = 10000, kDim = 96, kQueries = 40, kK = 5;
  const auto gaussian = [](size_t, size_t) { return draw_normal(); };
  const Matrix<float> vectors(kRows, kDim, gaussian), queries(kQueries, kDim, gaussian);
  std::vector<std::vector<Match>> expected;
  for (size_t q = 0; q < kQueries; ++q)
    expected.push_back(compute_ranking(queries.row(q), vectors, Measure::kL2));

  std::vector<float> stored(vectors.values.size());
  std::vector<uint32_t> tombstones(kRows);
  Codes codes(vectors.view(), Measure::kL2, kRows);
  codes.store(vectors.view(0, kFirstRows), stored.data(), 0, 3);
  // Edit e adds row kFirstRows + e - 1, and removes row e - 1.
  std::atomic<uint32_t> edits = 0;
  const auto take_snapshot = [&] {
    const uint32_t edit_count = edits;
    const Vectors rows{stored.data(), Format::kFloat32, kFirstRows + edit_count, kDim};
    return Items{rows, Measure::kL2, &codes, nullptr, tombstones.data(), edit_count};
  };

  const auto run_searches = [&](size_t reader) {
    for (size_t round = 0; round < 12; ++round) {
      const Items items = take_snapshot();
      const size_t count = round % 3 == reader ? kQueries : 1 + round % 2;
      Options options;
      options.threads = 2 + static_cast<int>(reader);
      int64_t ids[kQueries * kK];
      double scores[kQueries * kK];
      top_k(items, queries.view(0, count), kK, ids, scores, options);
      for (size_t q = 0; q < count; ++q) {
        size_t rank = 0;
        for (const Match& match : expected[q]) {
          if (match.id < items.removal_count ||
              match.id >= static_cast<int64_t>(items.vectors.rows))
            continue;
          expect_match({scores[q * kK + rank], ids[q * kK + rank]}, match, Measure::kL2,
                       "under edits");
          if (++rank == kK) break;
        }
      }
    }
  };
  std::vector<std::thread> readers;
  for (size_t reader = 0; reader < 3; ++reader) readers.emplace_back(run_searches, reader);
  for (uint32_t edit = 1; edit <= kRows - kFirstRows; ++edit) {
    codes.store(vectors.view(kFirstRows + edit - 1, 1), stored.data(), kFirstRows + edit - 1);
    __atomic_store_n(&tombstones[edit - 1], edit, __ATOMIC_RELAXED);
    edits = edit;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  for (std::thread& reader : readers) reader.join();

  Options options;
  options.threads = 3;
  std::vector<std::vector<Match>> matches;
  expect(search_threshold(take_snapshot(), queries.view(), 1e9, 1000, matches, options) &
             kResultLimitExceeded,
         "max_results");

  // Building a layout, and the reductions whose workers write to the same rows.
  Matrix<float> graph_items(2500, 24,
                            [](size_t, size_t j) { return draw_normal() / double(1 + j * j); });
  Codes graph_codes(graph_items.view(), Measure::kL2, graph_items.rows);
  graph_codes.store(graph_items.view(), graph_items.values.data(), 0);
  Items items{graph_items.view(), Measure::kL2, &graph_codes};
  TestHooks hooks{{.reduction = ReductionKind::kSymmetric, .row_order = RowOrder::kLayout},
                  {.always_builds = true}};
  Options overridden = options;
  overridden.test_hooks = &hooks;
  const std::unique_ptr<Layout> layout = build_layout(items, overridden);
  items.layout = layout.get();
  std::vector<int64_t> all_rows(graph_items.rows), nearest(graph_items.rows),
      components(graph_items.rows);
  std::iota(all_rows.begin(), all_rows.end(), 0);
  std::vector<double> distances(graph_items.rows);
  search_neighbors(items, all_rows, 1, nearest.data(), distances.data(), overridden);
  const Plan plan = hooks.executed_plans.at(0).plan;
  expect(plan.reduction == ReductionKind::kSymmetric && plan.row_order == RowOrder::kLayout,
         "expected a symmetric scan of the layout, got " + to_string(plan));
  find_components(items, 0.1, components.data(), overridden);
  for (size_t r = 0; r < graph_items.rows; r += 7) {
    const Match second = compute_ranking(graph_items.row(r), graph_items, Measure::kL2)[1];
    expect_match({distances[r], nearest[r]}, second, Measure::kL2, "neighbors");
    expect(
        distances[r] > 0.1 ? components[r] == all_rows[r] : components[r] == components[second.id],
        "components");
  }

  // This takes much longer than kPollInterval.
  const Matrix<float> large_batch(60000, kDim, gaussian);
  std::vector<int64_t> ids(large_batch.rows * 100);
  std::vector<double> scores(ids.size());
  options.progress_callback = [](double) { throw std::runtime_error("cancelled"); };
  bool cancelled = false;
  try {
    top_k(take_snapshot(), large_batch.view(), 100, ids.data(), scores.data(), options);
  } catch (const std::runtime_error&) {
    cancelled = true;
  }
  expect(cancelled, "a progress_callback that throws must cancel the search");
  run_searches(0);
  std::puts("concurrent searches match the oracle");
}
