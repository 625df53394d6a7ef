// Compares whole searches with the oracle, for builds that Python cannot load: sanitized and
// emulated. It overrides the plan, so that every screen runs with every reduction and row source.
// With arguments, it also checks that exactly those instruction sets are supported.
#include <stdexcept>

#include "plan/test_hooks.h"
#include "reduce/id_set.h"
#include "tests/search_checks.h"

using namespace exactknn;
using namespace exactknn::test;

namespace {

// Items with codes, and a layout of their first three quarters.

template <class T>
struct Index {
  Index(const Problem<T>& problem, const Kernels& kernels)
      : stored(problem.vectors.values.size()),
        codes(problem.vectors.view(), problem.measure, problem.vectors.rows, kernels),
        items(problem.items()) {
    const Matrix<T>& vectors = problem.vectors;
    const size_t leading = vectors.rows - vectors.rows / 4;
    items.vectors.data = stored.data();
    items.codes = &codes;
    codes.store(vectors.view(0, leading), stored.data(), 0, 2);
    TestHooks hooks{.layout = {.always_builds = true, .maximizes_level_count = true}};
    Items leading_items = items;
    leading_items.vectors.rows = leading;
    layout = build_layout(leading_items, {{}, 2, &kernels, {}, &hooks});
    codes.store(vectors.view(leading), stored.data(), leading, 2);
    items.layout = layout.get();
  }

  std::vector<T> stored;
  Codes codes;
  std::unique_ptr<Layout> layout;
  Items items;
};

template <class T>
void check_default_plans(const Problem<T>& problem) {
  for (const std::string_view set : list_instruction_sets()) {
    const Index<T> index(problem, get_kernels(set));
    const std::string label = std::string(set) + " " + get_name(problem.measure) + " " +
                              std::to_string(problem.vectors.rows) + " rows";
    for (const Items& items : {index.items, problem.items()})
      problem.check_all(items, {{}, 3, &get_kernels(set), {}}, label);
  }
}

// Requires that a single search ran `reduction` with all of the overrides together.
void expect_combination(const TestHooks& hooks, ReductionKind reduction, AllowStrategy allow,
                        bool allow_is_per_query, const std::string& label) {
  const PlanOverrides& overrides = hooks.plan;
  // A symmetric search cannot skip blocks.
  const RowSourceKind source = overrides.row_order == RowOrder::kStored ? RowSourceKind::kSequential
                               : reduction == ReductionKind::kSymmetric
                                   ? RowSourceKind::kUnprunedTree
                                   : RowSourceKind::kTree;
  std::string executed_plans;
  for (const ExecutedPlan& executed : hooks.executed_plans) {
    const Plan& plan = executed.plan;
    if (plan.reduction != reduction) continue;
    if (plan.allow == allow && plan.allow_is_per_query == allow_is_per_query &&
        plan.row_order == overrides.row_order && plan.thread_split == overrides.thread_split &&
        std::ranges::count(executed.scans, ExecutedPlan::Scan{source, *overrides.screen})) {
      return;
    }
    executed_plans += concatenate("\n", to_string(executed));
  }
  expect(false, concatenate(label, ": ", get_name(reduction), " with allow=", get_name(allow),
                            allow_is_per_query ? "(per query)" : "",
                            " did not run with the overrides. These plans ran:", executed_plans));
}

// The combinations are those of the searches in Problem::check_all.
void expect_all_combinations(const TestHooks& hooks, const std::string& label) {
  using enum ReductionKind;
  for (const ReductionKind reduction : {kTopK, kThreshold, kRank, kPairs, kComponents}) {
    expect_combination(hooks, reduction, AllowStrategy::kUnrestricted, false, label);
    expect_combination(hooks, reduction, *hooks.plan.allow, false, label);
  }
  for (const ReductionKind reduction : {kTopK, kThreshold, kRank}) {
    expect_combination(hooks, reduction, *hooks.plan.allow, true, label);
  }
  expect_combination(hooks, kDistinct, AllowStrategy::kUnrestricted, false, label);
  expect_combination(hooks, *hooks.plan.reduction, AllowStrategy::kUnrestricted, false, label);
}

void check_overridden_plans(const std::vector<Problem<float>>& problems) {
  using enum AllowStrategy;
  // The reduction is that of search_neighbors.
  const PlanOverrides configurations[] = {{.reduction = ReductionKind::kSymmetric,
                                           .row_order = RowOrder::kStored,
                                           .allow = kMask,
                                           .thread_split = ThreadSplit::kItems},
                                          {.reduction = ReductionKind::kTopK,
                                           .row_order = RowOrder::kStored,
                                           .allow = kGather,
                                           .thread_split = ThreadSplit::kQueries},
                                          {.reduction = ReductionKind::kTopK,
                                           .row_order = RowOrder::kLayout,
                                           .allow = kMask,
                                           .layout_source = RowSourceKind::kTree,
                                           .thread_split = ThreadSplit::kQueries},
                                          {.reduction = ReductionKind::kSymmetric,
                                           .row_order = RowOrder::kLayout,
                                           .allow = kMask,
                                           .layout_source = RowSourceKind::kTree,
                                           .thread_split = ThreadSplit::kItems}};
  size_t problem_index = 0;
  for (const std::string_view set : list_instruction_sets()) {
    for (const ScreenKind& screen : get_kernels(set).screens) {
      for (const PlanOverrides& overrides : configurations) {
        if (screen.family == kLayoutScreens && overrides.row_order != RowOrder::kLayout) continue;
        const Problem<float>& problem = problems[problem_index++ % problems.size()];
        const Index<float> index(problem, get_kernels(set));
        TestHooks hooks{overrides};
        hooks.plan.screen = screen.id;
        const std::string label =
            concatenate(set, " ", get_name(problem.measure), " screen=", get_name(screen.id),
                        " row_order=", get_name(*overrides.row_order),
                        " thread_split=", get_name(*overrides.thread_split));
        problem.check_all(index.items, {{}, 3, &get_kernels(set), {}, &hooks}, label);
        expect_all_combinations(hooks, label);
      }
    }
  }
}

// Multiples of a Fibonacci number collide in a few slots under plain multiplicative hashing.
void check_id_hash() {
  std::set<size_t> slots;
  for (int64_t i = 0; i < 25000; ++i) slots.insert(IdHash()(i * 2971215073) % 65536);
  expect(slots.size() > 15000, "excluded ids collide");
}

void check_invalid_arguments() {
  Matrix<float> vectors(200, 20, [](size_t, size_t) { return draw_normal(); });
  Codes codes(vectors.view(), Measure::kL2, vectors.rows);
  codes.store(vectors.view(0, 100), vectors.values.data(), 0);
  const auto expect_error = [](const std::string& expected, const std::function<void()>& function) {
    std::string message = "no error";
    try {
      function();
    } catch (const std::invalid_argument& error) {
      message = error.what();
    }
    expect(message == expected, "got '" + message + "', expected '" + expected + "'");
  };
  const auto search = [&](const Vectors& items, Measure measure) {
    int64_t id;
    double score;
    top_k({items, measure, &codes}, vectors.view(0, 1), 1, &id, &score);
  };
  expect_error("items.rows (200) exceeds the number of rows stored in codes (100)",
               [&] { search(vectors.view(), Measure::kL2); });
  expect_error("codes.measure (l2) differs from items.measure (dot)",
               [&] { search(vectors.view(0, 100), Measure::kDot); });
  const auto search_filtered = [&](const Filter& filter) {
    int64_t id;
    double score;
    top_k({vectors.view(), Measure::kL2}, vectors.view(0, 1), 1, &id, &score,
          {filter, 1, &get_kernels(), {}});
  };
  const int64_t offsets[] = {0, 0};
  const double cursor_score = 0;
  expect_error("filter.excluded_labels requires filter.labels, which is null",
               [&] { search_filtered({.excluded_labels = {offsets, offsets}}); });
  expect_error("filter.cursor_scores requires filter.cursor_ids, which is null",
               [&] { search_filtered({.cursor_scores = &cursor_score}); });
  expect_error("start (150) exceeds the number of stored rows (100)",
               [&] { codes.store(vectors.view(150), vectors.values.data(), 150); });
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string_view> expected_sets(arguments + 1, arguments + count);
  expect(expected_sets.empty() || expected_sets == list_instruction_sets(),
         "the supported instruction sets differ from the arguments");
  const auto gaussian = [](size_t r, size_t) { return r == 5 ? 0 : 20 * draw_normal(); };
  const auto decaying = [](size_t r, size_t j) {
    return r == 5 ? 0 : r == 9 ? 1e30 : std::pow(0.8, j) * draw_normal();
  };
  const auto bytes = [](size_t, size_t) { return std::clamp(20 * draw_normal(), -128.0, 127.0); };
  const auto clusters = [](size_t r, size_t j) {
    return r == 77 && j == 0 ? NAN : (r % 2 ? 1000 : -1000) + draw_normal();
  };
  const auto duplicates = [](size_t r, size_t j) { return std::sin(double(r % 2 * 50 + j + 1)); };
  std::vector<Problem<float>> problems;
  for (const Measure measure : kMeasures) {
    for (const size_t rows : {1, 63, 65, 320}) {
      check_default_plans<float>({{rows, rows % 19, gaussian}, {7, rows % 19, gaussian}, measure});
    }
    check_default_plans<double>({{200, 3, gaussian}, {13, 3, gaussian}, measure});
    check_default_plans<int8_t>({{200, 24, bytes}, {8, 24, gaussian}, measure});
    check_default_plans<float>({{300, 20, clusters}, {9, 20, clusters}, measure});
    check_default_plans<double>({{200, 31, duplicates}, {7, 31, gaussian}, measure});
    problems.push_back({{290, 35, decaying}, {25, 35, decaying}, measure});
  }
  check_overridden_plans(problems);
  check_id_hash();
  check_invalid_arguments();
  std::puts("every search matches the oracle");
}
