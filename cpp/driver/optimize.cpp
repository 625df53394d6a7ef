// The entry points for layouts. They are here because they need a search, or the cost of one.
#include "layout/builder.h"
#include "layout/principal_axes.h"
#include "plan/cost_model.h"
#include "plan/test_hooks.h"

namespace exactknn {
namespace {

// Samples some rows, and searches for their neighbors. It drops the rows that have too few.
CalibrationQueries find_calibration_queries(const BuildContext& context) {
  const auto k = static_cast<size_t>(PruningStats::kResultCount);
  const std::vector<uint32_t> sample =
      sample_rows(context.items.vectors.rows, CalibrationQueries::kMaxCount);
  const std::vector<int64_t> rows(sample.begin(), sample.end());
  std::vector<int64_t> ids(rows.size() * k);
  std::vector<double> scores(ids.size());
  const Options options{
      {}, context.max_threads, &context.kernels, [&](double) { context.progress.poll(); }};
  search_neighbors(context.items, rows, k, ids.data(), scores.data(), options);
  CalibrationQueries queries;
  for (size_t q = 0; q < rows.size(); ++q) {
    const double threshold = context.metric.to_signed_score(scores[q * k + k - 1]);
    if (threshold == -kInfinity) continue;
    queries.rows.push_back(sample[q]);
    queries.thresholds.push_back(threshold);
  }
  return queries;
}

void validate_previous_layout(const Items& items, const Axes& axes, size_t previous_row_count) {
  if (axes.dim() != items.vectors.dim || axes.centering.metric.measure != items.measure)
    throw_error("the dim or measure of the previous layout differs from that of the items");
  if (previous_row_count > 0 && previous_row_count != items.vectors.rows) {
    throw_error("previous_rows.size (", previous_row_count, ") differs from items.rows (",
                items.vectors.rows, ")");
  }
}

}  // namespace

std::unique_ptr<Layout> build_layout(const Items& items, const Options& options,
                                     const Layout* previous,
                                     std::span<const int64_t> previous_rows) {
  validate_items(items);
  if (previous) validate_previous_layout(items, previous->data().axes, previous_rows.size());
  const LayoutOverrides overrides =
      options.test_hooks ? options.test_hooks->layout : LayoutOverrides{};
  if (!supports_layout(items, overrides)) return nullptr;
  const BuildContext context(items, options.threads, *options.kernels, options.progress_callback);
  const Calibrator calibrator(context, find_calibration_queries(context));
  std::unique_ptr<LayoutData> data;
  if (previous) data = rebuild_layout_data(context, previous->data(), previous_rows, calibrator);
  if (!data) data = build_layout_data(context, calibrator, overrides);
  return data ? std::make_unique<Layout>(std::move(data)) : nullptr;
}

double estimate_amortization(const Items& items, size_t query_count, const Kernels& kernels) {
  const size_t layout_rows = items.layout ? items.layout->rows() : 0;
  if (layout_rows >= items.vectors.rows || !supports_layout(items)) return 0;
  const auto row_count = static_cast<double>(items.vectors.rows);
  const CodeBlocks& blocks = items.codes->contents().blocks;
  const Workload workload{{row_count, static_cast<double>(query_count), PruningStats::kResultCount,
                           blocks.end() > blocks.first()},
                          items,
                          get_metric(items.measure),
                          kernels};
  const double scan_cost =
      select_cheapest_screen(workload).row_cost * (row_count - static_cast<double>(layout_rows));
  return scan_cost / estimate_layout_break_even_cost(items.vectors);
}

}  // namespace exactknn
