// Tests the bounds in isolation. Each screen's interval must contain the true score of every pair,
// and the tree must not prune a row at a threshold equal to the row's own score. The inputs make
// each error term tight in turn. mutants.py checks that this test fails without each term.
#include <numeric>

#include "plan/planner.h"
#include "plan/test_hooks.h"
#include "tests/cases.h"

using namespace exactknn;
using namespace exactknn::test;

namespace {

// A sink without thresholds, which records the interval of every row.
struct Recorder final : CandidateSink {
  explicit Recorder(size_t queries)
      : no_thresholds(queries, -kInfinity32), no_upper_thresholds(queries), intervals(queries) {}

  const float* approximate_thresholds() const override { return no_thresholds.data(); }
  UpperThreshold* upper_thresholds() const override { return no_upper_thresholds.data(); }
  void add_candidates(size_t q, CandidateSpan candidates) override {
    for (size_t i = 0; i < candidates.count; ++i) {
      intervals[q].push_back({candidates.lower[i], candidates.upper[i], candidates.positions[i]});
    }
  }
  void add_scored(size_t, const uint32_t*, const double*, size_t) override {
    expect(false, "the screen scored a row instead of bounding it");
  }

  struct Interval {
    float lower, upper;
    uint32_t position;
  };
  std::vector<float> no_thresholds;
  mutable std::vector<UpperThreshold> no_upper_thresholds;
  std::vector<std::vector<Interval>> intervals;
};

// One block of items, with its codes and its layout.
template <class T>
struct Block {
  Block(const Kernels& kernels, Measure measure, Matrix<T> item_vectors, bool is_centered,
        std::optional<LayoutOverrides> layout_overrides = {})
      : vectors(std::move(item_vectors)),
        codes(vectors.view(0, is_centered ? kBlockRows : 0), measure, kBlockRows, kernels),
        items{vectors.view(), measure, &codes} {
    codes.store(vectors.view(), vectors.values.data(), 0);
    options.kernels = &kernels;
    if (!layout_overrides) return;
    TestHooks hooks{.layout = *layout_overrides};
    layout = build_layout(items, {{}, 1, &kernels, {}, &hooks});
    items.layout = layout.get();
  }

  // The quantization error of one dimension of a row. It decodes the documented format without the
  // quantizer's own decoder.
  double compute_quantization_error(size_t row, size_t j, ScreenId screen) const {
    constexpr size_t kHeaderWords = 2 * kBlockRows;
    const CodeBlock block = codes.contents().blocks[0];
    const size_t word = j / 8 * kBlockRows + row, shift = 8 * (j % 4);
    const uint32_t coarse = block.coarse[kHeaderWords + word] >> shift, fine = block.fine[word];
    const uint32_t byte = j % 8 < 4 ? (coarse & 0xf0) | (fine >> shift & 15)
                                    : (coarse & 15) << 4 | (fine >> (shift + 28) % 32 & 15);
    const double code = screen == ScreenId::kInt4   ? (byte & 0xf0) - 120.0
                        : screen == ScreenId::kInt7 ? (byte & 0xfe) - 127.5
                                                    : byte - 128.0;
    const float scale = std::bit_cast<float>(block.coarse[kBlockRows + row] & 0xfffc0000);
    const Centering& centering = codes.contents().centering;
    const double squared_norm =
        compute_signed_score(vectors.row(row), vectors.row(row), vectors.dim, Measure::kDot);
    const double multiplier =
        centering.scale /
        (get_oracle_metric(items.measure).normalizes ? std::sqrt(squared_norm) : 1);
    return multiplier * vectors.row(row)[j] - centering.center[j] - scale * code;
  }

  // Checks every pair's interval. Returns the smallest distance from a true score to its upper
  // bound, as a fraction of the interval's width.
  double check(const Matrix<double>& queries, const ScreenDescriptor& kind,
               const std::string& label) const {
    TestHooks hooks{
        {.row_order = kind.family == kLayoutScreens ? RowOrder::kLayout : RowOrder::kStored}};
    const Options hooked_options{{}, 1, options.kernels, {}, &hooks};
    const SearchContext context(items, {queries.view()}, hooked_options);
    const PreparedPlan plan(context, {ReductionKind::kTopK, nullptr, 1, 0});
    if (!kind.computes_bounds() || !kind.can_run(context.metric, plan.order.layout)) return 0;
    const QueryBatch batch(context, plan.order, 0, queries.rows, 0);
    Scratch scratch;
    const ScreenSetup setup = plan.get_screen_setup(kind, plan.stages[0], batch, scratch);
    const auto screen = kind.create(setup);
    std::vector<uint16_t> indices(queries.rows);
    std::iota(indices.begin(), indices.end(), uint16_t{0});
    const size_t rows = plan.stages[0].end;
    const BlockTask task{0, static_cast<uint32_t>(indices.size()), indices.data(),
                         make_range_mask(0, 0, rows)};
    Recorder recorder(queries.rows);
    screen->run({&task, 1}, 1, recorder);

    double min_margin = 1;
    for (size_t q = 0; q < queries.rows; ++q) {
      expect(recorder.intervals[q].size() == rows,
             label + ": a row was pruned without a threshold");
      const ScoreMap& map = screen->score_maps()[q];
      const LinearThresholdMap linear_map = map.linearize(setup.centering->scale);
      for (const auto [lower, upper, position] : recorder.intervals[q]) {
        const size_t row = batch.positions.get_row(position);
        const double expected =
            compute_signed_score(queries.row(q), vectors.row(row), vectors.dim, items.measure);
        const float approximate_threshold = map.to_approximate_threshold(expected);
        const float row_threshold = ScoreMap::to_row_threshold(
            expected, get_oracle_metric(items.measure).is_distance, setup.centering->scale);
        min_margin = std::min(min_margin, double{upper - approximate_threshold} / (upper - lower));
        if (map.to_min_signed_score(lower) <= expected && approximate_threshold <= upper &&
            linear_map.slope * row_threshold + linear_map.base <= upper &&
            !(lower > map.to_upper_threshold(expected))) {
          continue;
        }
        char text[200];
        std::snprintf(
            text, sizeof text,
            " query %zu row %zu: min score %.17g, score %.17g, threshold %.9g, upper %.9g", q, row,
            map.to_min_signed_score(lower), expected, approximate_threshold, upper);
        expect(false, label + " " + get_name(kind.id) + text);
      }
    }
    return min_margin;
  }

  // Each row fills a block of its own here, so that the tree's bounds are as tight as possible.
  void check_tree(const Matrix<double>& queries, const std::string& label) const {
    const LayoutData& data = layout->data();
    const Axes& axes = data.axes;
    const Kernels& kernels = *options.kernels;
    Scratch scratch;
    const auto transform = [&](const Vectors& input, VectorRole role) {
      std::vector<size_t> indices(input.rows);
      std::iota(indices.begin(), indices.end(), 0);
      return TransformedVectors(
          axes, convert_rows(kernels, input, std::span<const size_t>(indices), scratch), role, 0,
          scratch);
    };
    const TransformedVectors rows = transform(vectors.view(), VectorRole::kItems),
                             transformed_queries = transform(queries.view(), VectorRole::kQueries);
    std::vector<uint32_t> order;
    for (size_t position = 0; position < data.tree_end; ++position)
      order.insert(order.end(), kBlockRows, data.order[position]);
    const Tree tree(SearchContext(items, {queries.view()}, options), axes, rows.projections(),
                    order);
    const uint16_t query = 0;
    for (size_t q = 0; q < queries.rows; ++q) {
      for (size_t block = 0; block < tree.block_count(); ++block) {
        const double expected = compute_signed_score(
            queries.row(q), vectors.row(order[block * kBlockRows]), vectors.dim, items.measure);
        const TreeThreshold tree_threshold =
            compute_tree_threshold(axes, transformed_queries.norms(q), expected);
        const auto passes = [&](const Tree& candidate_tree, size_t tree_level, size_t child) {
          uint16_t child_mask;
          kernels.layout.test_children(candidate_tree.node(tree_level, child / Tree::kFanOut),
                                       transformed_queries.projections().slice(q, 1),
                                       &tree_threshold, {&query, 1}, &child_mask);
          return child_mask >> child % Tree::kFanOut & 1;
        };
        if (passes(data.tree, 0, 0) && passes(tree, 0, block) &&
            (tree.level_count() == 1 || passes(tree, 1, block / Tree::kFanOut))) {
          continue;
        }
        expect(false, label + ": the tree pruned position " + std::to_string(block) +
                          " for query " + std::to_string(q));
      }
    }
  }

  Matrix<T> vectors;
  Codes codes;
  std::unique_ptr<Layout> layout;
  Items items;
  Options options;
};

template <class T>
void check_along_quantization_errors(const Block<T>& block, const ScreenDescriptor& kind,
                                     const std::string& label) {
  const Centering& centering = block.codes.contents().centering;
  const Matrix<double> parallel(8, centering.dim, [&](size_t q, size_t j) {
    const double error =
        (q % 2 ? 1 : -1) * (block.compute_quantization_error(q, j, kind.id) + 1e-30);
    return centering.metric.is_euclidean ? (error + centering.center[j]) / centering.scale : error;
  });
  const double min_margin = block.check(parallel, kind, label + " along the quantization error");
  // Most of an int8 interval is the query's own quantization error, which is not aligned here.
  expect(centering.dim < 100 || min_margin < (kind.id == ScreenId::kInt4 ? 0.15 : 0.45),
         label + ": the bound is far looser than it should be");
}

template <class T>
void check_all(std::string_view set, Measure measure, size_t dim,
               std::optional<LayoutOverrides> layout) {
  for (const Case& input : create_cases(sizeof(T) == 8)) {
    const std::string label = std::string(set) + " " + get_name(measure) +
                              " d=" + std::to_string(dim) + " float" +
                              std::to_string(8 * sizeof(T)) + " " + input.name;
    const Block<T> block(get_kernels(set), measure, {kBlockRows, dim, input.item},
                         input.is_centered, layout);
    // A query that equals an item, or its negation, makes the bound on the residual norms tight.
    const Matrix<double> queries(15, dim, [&](size_t q, size_t j) {
      const double value = block.vectors.row(q % 5 + 5)[j];
      return q < 11 ? input.query(q, j) : q % 2 ? value : -value;
    });
    for (const ScreenDescriptor& kind : get_kernels(set).screens) {
      if (kind.family == kLayoutScreens && !block.layout) continue;
      block.check(queries, kind, label);
      const bool has_codes = kind.reads_plain_codes() && block.codes.bytes(kBlockRows) > 0;
      if (has_codes && input.name == std::string("gaussian"))
        check_along_quantization_errors(block, kind, label);
    }
    if (block.layout) block.check_tree(queries, label);
    expect(block.layout || !layout || input.name != std::string("gaussian"),
           label + ": there is no layout");
  }
}

}  // namespace

// With an argument n, it checks only every n-th shape. That is for slow builds.
int main(int count, char** arguments) {
  const int stride = count > 1 ? std::stoi(arguments[1]) : 1;
  int case_index = 0;
  for (const std::string_view set : list_instruction_sets()) {
    for (const Measure measure : kMeasures) {
      constexpr LayoutOverrides kAllAxes{.always_builds = true, .encodes_all_axes = true};
      constexpr LayoutOverrides kLeadingAxes{.always_builds = true, .encodes_all_axes = false};
      constexpr LayoutOverrides kManyLevels{.always_builds = true, .maximizes_level_count = true};
      const std::pair<size_t, std::optional<LayoutOverrides>> shapes[] = {
          {1, kAllAxes},       {2, kAllAxes},      {4, std::nullopt}, {7, std::nullopt},
          {8, std::nullopt},   {12, kAllAxes},     {17, kAllAxes},    {33, kManyLevels},
          {128, kLeadingAxes}, {250, std::nullopt}};
      for (const auto& [dim, layout] : shapes) {
        if (case_index++ % stride == 0) check_all<float>(set, measure, dim, layout);
        if (case_index++ % stride == 0) check_all<double>(set, measure, dim, layout);
      }
    }
    // The largest sums that the integer kernels can produce.
    const auto extremes = [](size_t r, size_t) { return r % 2 ? 1 : -1; };
    const Block<float> block(get_kernels(set), Measure::kDot, {kBlockRows, kMaxDim, extremes},
                             false);
    for (const ScreenDescriptor& kind : get_kernels(set).screens) {
      if (kind.reads_plain_codes())
        block.check({2, kMaxDim, extremes}, kind, std::string(set) + " largest dimension");
    }
    std::printf("%s: the bounds hold\n", std::string(set).c_str());
  }
}
