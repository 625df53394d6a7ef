#include "scan/query_batch.h"

namespace exactknn {
namespace {

std::vector<uint32_t> gather_allowed_rows(const SearchContext& context, size_t query_index) {
  return deduplicate_rows(context.filter.allow.per_query[query_index], context.items.vectors.rows);
}

}  // namespace

QueryBatch::QueryBatch(const SearchContext& context, const ScanOrder& order, size_t first,
                       size_t query_count, size_t start_position)
    : gathered_rows_(order.gathers_per_query ? gather_allowed_rows(context, first)
                                             : std::vector<uint32_t>()),
      count(query_count),
      first_position(start_position),
      gathers_per_query(order.gathers_per_query),
      positions(gathers_per_query ? PositionMap{gathered_rows_.size(), gathered_rows_}
                                  : order.positions),
      first_(first),
      stride_(context.items.vectors.dim > kMaxCachedDim ? 0 : pad_dim(context.items.vectors.dim)),
      query_order_(order.query_order ? order.query_order->data() + first : nullptr),
      format_(context.queries.vectors.format),
      values_(
          scratch_.allocate<double>((count - 1) * stride_ + pad_dim(context.items.vectors.dim))),
      squared_norms_(scratch_.allocate<double>(count)),
      has_nan_scores_(scratch_.allocate<bool>(count)) {
  const Queries& queries = context.queries;
  float* float_scratch = scratch_.allocate<float>(pad_dim(context.items.vectors.dim));
  for (size_t q = 0; q < count; ++q) {
    if (query_order_ && q + 8 < count)
      __builtin_prefetch(queries.vectors.row(queries.get_row(query_index(q + 8))));
    const size_t row = queries.get_row(query_index(q));
    squared_norms_[q] = context.kernels.convert_to_float64(queries.vectors, row,
                                                           values_ + q * stride_, float_scratch);
    // A squared norm in this range proves that the query is valid and not zero.
    const bool is_known_valid = squared_norms_[q] > 0x1p-360 && squared_norms_[q] < 0x1p400;
    has_nan_scores_[q] = !is_known_valid && context.validate_query(query_index(q));
  }
  if (order.layout) {
    const LayoutData& layout = *order.layout;
    transformed.emplace(layout.axes, QueryConverter(context, *this, count, scratch_)(0, count),
                        VectorRole::kQueries, layout.coded_dim(), scratch_);
  }
}

}  // namespace exactknn
