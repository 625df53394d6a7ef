// A query batch: the queries that share one pass over the items.
#pragma once

#include <optional>

#include "layout/layout_data.h"
#include "scan/position_map.h"
#include "scan/search_context.h"

namespace exactknn {

// One entry of a QueryOrder.
struct ScheduledQuery {
  static constexpr uint32_t kNoPosition = UINT32_MAX;

  uint32_t query_index;
  uint32_t position = kNoPosition;  // The query's own position, if it is an item and that is known.
};

using QueryOrder = std::vector<ScheduledQuery>;

// The order of the rows and of the queries in a search, as the planner has decided it.
struct ScanOrder {
  PositionMap positions;
  bool gathers_per_query = false;         // Each query scans its own allowed rows, not `positions`.
  const LayoutData* layout = nullptr;     // Set if the leading positions follow the layout's order.
  std::optional<QueryOrder> query_order;  // If unset, queries are scanned in input order.
};

class QueryBatch {
  Scratch scratch_;
  std::vector<uint32_t> gathered_rows_;  // Used if gathers_per_query.

 public:
  // The batch is entries [first, first + count) of the query order. It scans the positions from
  // `first_position` on.
  QueryBatch(const SearchContext& context, const ScanOrder& order, size_t first, size_t count,
             size_t first_position);

  // Queries with more dimensions are converted to float64 on each use, so that more fit in a batch.
  static constexpr size_t kMaxCachedDim = 4096;
  static size_t query_bytes(size_t dim) {
    return ((dim > kMaxCachedDim ? 0 : pad_dim(dim)) + 2) * sizeof(double);
  }

  // Converts q, an index within this batch, to the query's index in the search.
  size_t query_index(size_t q) const {
    return query_order_ ? query_order_[q].query_index : first_ + q;
  }
  uint32_t own_position(size_t q) const {
    return query_order_ ? query_order_[q].position : ScheduledQuery::kNoPosition;
  }

  // Whether the query is invalid, or zero under a normalizing metric. All items then tie.
  bool has_nan_scores(size_t q) const { return has_nan_scores_[q]; }

  const size_t count;
  const size_t first_position;
  const bool gathers_per_query;  // If so, `positions` are the allowed rows of the only query.
  const PositionMap positions;
  // The queries in the layout's coordinates, if the plan uses the layout.
  std::optional<TransformedVectors> transformed;

 private:
  friend class QueryConverter;

  const size_t first_, stride_;
  const ScheduledQuery* const query_order_;
  const Format format_;
  double* const values_;
  double* const squared_norms_;
  bool* const has_nan_scores_;
};

// Gives one worker the queries of a batch in float64, up to `max_count` consecutive ones at a time.
class QueryConverter {
 public:
  QueryConverter(const SearchContext& context, const QueryBatch& batch, size_t max_count,
                 Scratch& scratch)
      : context_(context),
        batch_(batch),
        buffer_(batch.stride_ ? nullptr
                              : scratch.allocate<double>((max_count + 1) *
                                                         pad_dim(context.items.vectors.dim))) {}

  Float64Vectors operator()(size_t q, size_t count = 1) const {
    const size_t stride = pad_dim(context_.items.vectors.dim);
    for (size_t i = 0; buffer_ && i < count; ++i) {
      context_.kernels.convert_to_float64(
          context_.queries.vectors, context_.queries.get_row(batch_.query_index(q + i)),
          buffer_ + (i + 1) * stride, reinterpret_cast<float*>(buffer_));
    }
    return {buffer_ ? buffer_ + stride : batch_.values_ + q * stride, batch_.squared_norms_ + q,
            count, batch_.format_};
  }

 private:
  const SearchContext& context_;
  const QueryBatch& batch_;
  double* const buffer_;
};

}  // namespace exactknn
