#include "plan/planner.h"

#include "plan/test_hooks.h"

namespace exactknn {
namespace {

constexpr PlanOverrides kNoOverrides;

const PlanOverrides& get_overrides(const SearchContext& context) {
  return context.test_hooks ? context.test_hooks->plan : kNoOverrides;
}

// Whether the plan takes `option`: as the override says, or without one if it is profitable.
template <class Enum>
bool is_selected(Enum option, std::optional<Enum> overridden_value, bool is_profitable) {
  return overridden_value ? overridden_value == option : is_profitable;
}

// Whether the queries are the live items, each exactly once.
bool queries_are_all_items(const SearchContext& context) {
  const size_t row_count = context.items.vectors.rows;
  if (context.queries.count + context.items.removal_count != row_count) return false;
  std::vector<bool> is_listed(row_count);
  for (size_t q = 0; q < context.queries.count; ++q) {
    if (is_listed[context.queries.get_row(q)]) return false;
    is_listed[context.queries.get_row(q)] = true;
  }
  return true;
}

// Whether the stored codes include the first whole block at or after `first_row`.
bool has_stored_codes(const Items& items, size_t first_row) {
  return items.codes && items.codes->contents().blocks.contains(ceil_div(first_row, kBlockRows));
}

double sum_costs(std::span<const Stage> stages) {
  double cost = 0;
  for (const Stage& stage : stages) cost += stage.cost;
  return cost;
}

}  // namespace

ReductionKind select_top_k_reduction(const SearchContext& context, size_t k) {
  using enum ReductionKind;
  const Items& items = context.items;
  const Queries& queries = context.queries;
  if (context.filter.labels) return kDistinct;
  if (!context.filter.is_empty() || !context.metric.supports(kProductScreens) || queries.count == 0)
    return kTopK;

  const std::optional<ReductionKind> overridden = get_overrides(context).reduction;
  if (queries.are_items) {
    const bool is_profitable = is_symmetric_profitable(items, queries.count, k);
    return items.codes && is_selected(kSymmetric, overridden, is_profitable) &&
                   queries_are_all_items(context)
               ? kSymmetric
               : kTopK;
  }
  if (k > 1 || queries.rows || items.tombstones || items.vectors.rows == 0) return kTopK;
  return is_selected(kAssign, overridden, is_assignment_profitable(items.vectors, queries.count))
             ? kAssign
             : kTopK;
}

PreparedPlan::PreparedPlan(const SearchContext& context, const SearchSpec& spec)
    : Plan{spec.kind}, context_(context), overrides_(get_overrides(context)) {
  plan_rows(spec);
  const ScreenKind& screen = get_screen_kind(context.kernels, stages[0].screen);
  plan_codes(screen);
  plan_threads(spec, screen);
  if (splits_items()) wake_workers(thread_count);
  order.query_order = order_queries(context, spec.coverage, *this);
}

Workload PreparedPlan::get_workload(const Stage& stage) const {
  const bool scans_tree =
      stage.source == RowSourceKind::kTree || stage.source == RowSourceKind::kUnprunedTree;
  return {stage.size, context_.items, context_.metric, context_.kernels,
          scans_tree ? order.layout : nullptr};
}

ScreenSetup PreparedPlan::get_screen_setup(const ScreenKind& screen, const Stage& stage,
                                           const QueryBatch& batch, Scratch& scratch) const {
  // Stored codes are indexed by row, so they do not apply to the positions that a layout permutes.
  const bool uses_codes = codes_ && screen.reads_plain_codes() &&
                          codes_->has_format_of(*screen.quantizer) &&
                          (stage.size.has_codes || !order.layout);
  return {context_, batch, centering_, uses_codes ? codes_ : nullptr, coded_block_end_, scratch};
}

Workload PreparedPlan::create_workload(size_t row_count, size_t result_count,
                                       bool has_codes) const {
  return {{static_cast<double>(row_count), static_cast<double>(context_.queries.count),
           static_cast<double>(result_count), has_codes},
          context_.items,
          context_.metric,
          context_.kernels};
}

// `pass_count` is the number of times that the search performs `workload`.
Stage PreparedPlan::create_stage(size_t first, size_t end, RowSourceKind source,
                                 const Workload& workload, double pass_count,
                                 double extra_row_cost) const {
  const ScreenChoice cheapest = select_cheapest_screen(workload);
  Stage stage{first,
              end,
              source,
              cheapest.kind->id,
              true,
              workload,
              (cheapest.row_cost + extra_row_cost) * workload.row_count * pass_count};
  if (!overrides_.screen) return stage;
  for (const ScreenKind& kind : context_.kernels.screens) {
    if (kind.id != overrides_.screen || !kind.can_run(workload.metric, workload.layout)) continue;
    stage.screen = kind.id;
    stage.allows_escalation = overrides_.allows_escalation;
  }
  return stage;
}

// The stages are the layout's tree, its unboundable rows, the rows added since it was built, and
// last its rows with NaN scores, which are seldom needed.
std::vector<Stage> PreparedPlan::create_layout_stages(const SearchSpec& spec,
                                                      size_t result_count) const {
  const Items& items = context_.items;
  const LayoutData& layout = items.layout->data();
  const auto query_count = static_cast<double>(context_.queries.count);
  const bool can_skip_blocks = spec.coverage != PairCoverage::kSymmetric;
  const bool prunes = can_skip_blocks && is_selected(RowSourceKind::kTree, overrides_.layout_source,
                                                     is_tree_profitable(layout));
  const Workload tree_workload{
      estimate_tree_scan(layout, query_count, result_count, can_skip_blocks), items,
      context_.metric, context_.kernels, &layout};
  std::vector<Stage> layout_stages;
  layout_stages.push_back(create_stage(0, layout.tree_end,
                                       prunes ? RowSourceKind::kTree : RowSourceKind::kUnprunedTree,
                                       tree_workload, query_count / tree_workload.query_count,
                                       layout.levels.empty() ? kGatherRowCost : 0));
  layout_stages[0].cost += query_count * estimate_layout_query_cost(layout, query_count);

  const auto add_stage = [&](size_t first, size_t end, RowSourceKind source, bool has_codes,
                             double pass_count) {
    if (first == end) return;
    layout_stages.push_back(create_stage(
        first, end, source, create_workload(end - first, result_count, has_codes), pass_count));
  };
  const size_t layout_end = layout.order.size();
  add_stage(layout.tree_end, layout.scored_end, RowSourceKind::kSequential, false, 1);
  add_stage(layout_end, items.vectors.rows, RowSourceKind::kSequential,
            has_stored_codes(items, layout_end), 1);
  add_stage(layout.scored_end, layout_end, RowSourceKind::kNanScoreRows, false, 0);
  return layout_stages;
}

void PreparedPlan::plan_rows(const SearchSpec& spec) {
  const Items& items = context_.items;
  const AllowedRows& allowed = context_.filter.allow;
  const size_t row_count = order.positions.count = items.vectors.rows;
  size_t result_count = spec.result_count, mean_list_length = 0;
  if (allowed.per_query) {
    mean_list_length = allowed.per_query.mean_length(context_.queries.count);
    // If one row in f is allowed, the k-th allowed row has about the rank k * f among all rows.
    if (spec.has_rising_threshold) result_count *= row_count / (mean_list_length + 1) + 1;
  }
  stages.push_back(
      create_stage(0, row_count, RowSourceKind::kSequential,
                   create_workload(row_count, result_count, has_stored_codes(items, 0))));
  if (items.layout) {
    std::vector<Stage> layout_stages = create_layout_stages(spec, result_count);
    if (is_selected(RowOrder::kLayout, overrides_.row_order,
                    sum_costs(layout_stages) < stages[0].cost)) {
      stages.swap(layout_stages);
      row_order = RowOrder::kLayout;
      order.layout = &items.layout->data();
      order.positions.order = order.layout->order;
    }
  }
  if (allowed.per_query) {
    plan_per_query_allow(spec, mean_list_length);
  } else if (allowed.is_restricted()) {
    plan_shared_allow(spec);
  }
}

// Either each query scans its own list, or RowFilter tests the candidates of a scan of all rows.
void PreparedPlan::plan_per_query_allow(const SearchSpec& spec, size_t mean_list_length) {
  allow_is_per_query = true;
  allow = AllowStrategy::kMask;
  Workload workload = create_workload(mean_list_length, spec.result_count, false);
  const double pass_count = std::exchange(workload.query_count, 1);
  const Stage stage = create_stage(0, order.positions.count, RowSourceKind::kSequential, workload,
                                   pass_count, kGatherRowCost);
  order.gathers_per_query =
      is_selected(AllowStrategy::kGather, overrides_.allow, stage.cost < sum_costs(stages));
  if (order.gathers_per_query) use_gathered_stage(stage);
}

void PreparedPlan::plan_shared_allow(const SearchSpec& spec) {
  allow = AllowStrategy::kMask;
  const Workload all_rows = create_workload(order.positions.count, spec.result_count, false);
  if (!gather_or_mask(estimate_max_gathered_rows(all_rows, sum_costs(stages)))) return;
  const size_t row_count = gathered_rows_.size();
  order.positions = {row_count, gathered_rows_};
  use_gathered_stage(create_stage(0, row_count, RowSourceKind::kSequential,
                                  create_workload(row_count, spec.result_count, false)));
}

// Either fills `gathered_rows_` and returns true, or sets the mask of the positions.
bool PreparedPlan::gather_or_mask(size_t max_gathered_rows) {
  const AllowedRows& allowed = context_.filter.allow;
  const size_t row_count = order.positions.count;
  const uint8_t* mask = allowed.mask;
  if (allowed.rows) {
    // A short list is gathered directly. A long one becomes a mask first, which also sorts it.
    const bool is_short =
        allowed.rows->size() <= std::min(max_gathered_rows, row_count / kMinRowsPerListedRow);
    if (is_short && overrides_.allow != AllowStrategy::kMask) {
      gathered_rows_ = deduplicate_rows(*allowed.rows, row_count);
      return true;
    }
    owned_mask_.resize(row_count + 1);  // The extra entry absorbs the rows that are out of range.
    uint8_t* flags = owned_mask_.data();
    for (const int64_t row : *allowed.rows)
      flags[std::min<uint64_t>(static_cast<uint64_t>(row), row_count)] = 1;
    mask = flags;
  }
  if (is_selected(AllowStrategy::kGather, overrides_.allow,
                  estimate_allowed_count(mask, row_count) <= max_gathered_rows)) {
    gathered_rows_ = list_allowed_rows(mask, row_count);
    return true;
  }
  order.positions.mask = mask;
  return false;
}

void PreparedPlan::use_gathered_stage(const Stage& stage) {
  allow = AllowStrategy::kGather;
  row_order = RowOrder::kStored;
  order.layout = nullptr;
  stages.assign(1, stage);
}

void PreparedPlan::plan_codes(const ScreenKind& screen) {
  const Items& items = context_.items;
  if (items.codes) {
    centering_ = &items.codes->contents().centering;
  } else if (screen.computes_bounds()) {
    centering_ = &owned_centering_.emplace(items.vectors, context_.metric, context_.kernels);
  }
  if (std::ranges::any_of(stages, [](const Stage& stage) { return stage.size.has_codes; })) {
    code_source = CodeSource::kStored;
    codes_ = &items.codes->contents().blocks;
    coded_block_end_ = order.positions.count / kBlockRows;
    return;
  }
  if (!screen.reads_plain_codes() || order.positions.mask || order.layout ||
      order.gathers_per_query)
    return;
  const size_t block_count = ceil_div(order.positions.count, kBlockRows);
  const size_t code_bytes = block_count * screen.quantizer->get_block_bytes(items.vectors.dim);
  if (overrides_.encodes_upfront.value_or(
          is_upfront_encoding_profitable(context_.queries.count, code_bytes))) {
    encode_upfront(*screen.quantizer, block_count);
  }
}

void PreparedPlan::encode_upfront(const Quantizer& quantizer, size_t block_count) {
  constexpr size_t kChunkBlocks = 8;
  const Items& items = context_.items;
  code_source = CodeSource::kEncodedUpfront;
  codes_ = &owned_codes_.emplace(quantizer, 0, block_count, items.vectors.dim);
  coded_block_end_ = block_count;
  context_.parallel_for(ceil_div(block_count, kChunkBlocks), [&](size_t chunk) {
    Scratch scratch;
    float* float_scratch = scratch.allocate<float>(count_scratch_floats(items.vectors.dim));
    const size_t end = std::min((chunk + 1) * kChunkBlocks, block_count);
    for (size_t block = chunk * kChunkBlocks; block < end; ++block) {
      uint32_t rows[2 * kBlockRows];
      const RowList list =
          order.positions.list_all_rows(block, std::min(block + 1, block_count - 1), rows);
      const bool has_invalid_row =
          quantizer.encode(items.vectors, *centering_, list, (*codes_)[block], float_scratch);
      if (has_invalid_row && !items.codes) context_.progress.set_status_flags(kInvalidItem);
    }
  });
}

void PreparedPlan::plan_threads(const SearchSpec& spec, const ScreenKind& screen) {
  const Workload workload = get_workload(stages[0]);
  const size_t query_count = context_.queries.count;
  double selection_cost = estimate_selection_cost(workload, query_count);
  // More threads do not shorten the selection of a single query.
  const double parallel_cost = sum_costs(stages) + (query_count > 1 ? selection_cost : 0);
  thread_count = context_.test_hooks ? context_.max_threads
                                     : select_thread_count(parallel_cost, context_.max_threads);

  if (thread_count > 1) {
    // Splitting the queries repeats the preparation of the rows on each worker, and splitting the
    // items repeats the work for each query. Repeat the cheaper one.
    if (order.layout) {
      selection_cost += static_cast<double>(query_count) *
                        estimate_layout_query_cost(*order.layout, workload.query_count);
    }
    const bool prefers_items =
        query_count < static_cast<size_t>(thread_count) ||
        (!order.gathers_per_query && estimate_preparation_cost(screen, workload) > selection_cost);
    if (is_selected(ThreadSplit::kItems, overrides_.thread_split, prefers_items))
      thread_split = ThreadSplit::kItems;
  }

  const size_t worker_query_bytes = Reduction::query_bytes(context_, order.gathers_per_query) +
                                    spec.query_bytes + kScreenQueryBytes +
                                    (order.layout ? order.layout->query_bytes() : 0);
  tile_queries = screen.tile_queries;
  max_batch_queries = select_max_batch_queries(*this, workload, screen, worker_query_bytes);
  const size_t row_count =
      order.gathers_per_query ? static_cast<size_t>(workload.row_count) : order.positions.count;
  chunk_blocks = select_chunk_blocks(*this, context_.items.vectors.dim, get_batch_size(query_count),
                                     row_count);
}

}  // namespace exactknn
