#include "plan/plan.h"

namespace exactknn {

size_t Plan::get_batch_size(size_t query_count) const {
  // Workers that split the queries get equally many batches.
  const size_t batch_count = round_up(ceil_div(query_count, max_batch_queries),
                                      splits_items() ? 1 : static_cast<size_t>(thread_count));
  const size_t size = ceil_div(query_count, batch_count);
  return size > 4 * tile_queries ? round_up(size, tile_queries) : size;
}

std::string to_string(const Plan& plan) {
  std::string text = concatenate(
      "reduction=", get_name(plan.reduction), " row_order=", get_name(plan.row_order),
      " allow=", get_name(plan.allow), plan.allow_is_per_query ? "(per query)" : "",
      " code_source=", get_name(plan.code_source), " thread_split=", get_name(plan.thread_split),
      " thread_count=", plan.thread_count, " max_batch_queries=", plan.max_batch_queries,
      " chunk_blocks=", plan.chunk_blocks);
  for (const Stage& stage : plan.stages) {
    text += concatenate("\n  positions [", stage.first, ", ", stage.end,
                        "): source=", get_name(stage.source), " screen=", get_name(stage.screen),
                        " cost=", std::llround(stage.cost));
  }
  return text;
}

}  // namespace exactknn
