// Chooses the plan of a search by the cost model, and prepares the data that the plan needs.
#pragma once

#include "plan/cost_model.h"

namespace exactknn {

struct PlanOverrides;

// Chooses the reduction for a search of the best k > 0 items: kTopK, kSpeculativeTopK, kDistinct,
// kSymmetric or kAssign.
ReductionKind select_top_k_reduction(const SearchContext& context, size_t k);

// A Plan, with the buffers that it calls for: the gathered rows or the mask, the order of the
// queries, and the centering and codes if the items have none. It lives for one search.
class PreparedPlan : public Plan {
 public:
  PreparedPlan(const SearchContext& context, const ReductionSpec& spec);
  PreparedPlan(const PreparedPlan&) = delete;

  Workload get_workload(const Stage& stage) const;

  // What `screen` is constructed from, to scan `stage`.
  ScreenSetup get_screen_setup(const ScreenDescriptor& screen, const Stage& stage,
                               const QueryBatch& batch, Scratch& scratch) const;

  ScanOrder order;

 private:
  Workload create_workload(size_t row_count, size_t result_count, bool has_codes) const;
  Stage create_stage(size_t first, size_t end, RowSourceKind source, const Workload& workload,
                     double pass_count = 1, double extra_row_cost = 0) const;
  std::vector<Stage> create_layout_stages(const ReductionSpec& spec, size_t result_count) const;

  void plan_rows(const ReductionSpec& spec);
  void plan_per_query_allow(const ReductionSpec& spec, size_t mean_list_length);
  void plan_shared_allow(const ReductionSpec& spec);
  bool gather_or_mask(size_t max_gathered_rows);
  void use_gathered_stage(const Stage& stage);
  void plan_codes(const ScreenDescriptor& screen);
  void encode_upfront(const Quantizer& quantizer, size_t block_count);
  void plan_threads(const ReductionSpec& spec, const ScreenDescriptor& screen);

  const SearchContext& context_;
  const PlanOverrides& overrides_;
  const Centering* centering_ = nullptr;  // Null only if no screen computes bounds.
  const CodeBlocks* codes_ = nullptr;     // By position, for the blocks below `coded_block_end_`.
  size_t coded_block_end_ = 0;
  std::vector<uint32_t> gathered_rows_;
  std::vector<uint8_t> owned_mask_;
  std::optional<Centering> owned_centering_;
  std::optional<CodeBlocks> owned_codes_;
};

// Returns nothing if the queries are best scanned in input order. Defined in query_order.cpp.
std::optional<QueryOrder> order_queries(const SearchContext& context, PairCoverage coverage,
                                        const PreparedPlan& plan);

}  // namespace exactknn
