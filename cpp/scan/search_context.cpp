#include "scan/search_context.h"

#include "layout/layout_data.h"

namespace exactknn {
namespace {

// `name` is the field of Items that `centering` belongs to.
inline void validate_centering(const Items& items, const Centering& centering, const char* name) {
  if (centering.dim != items.vectors.dim) {
    throw_error(name, ".dim (", centering.dim, ") differs from items.dim (", items.vectors.dim,
                ")");
  }
  if (centering.metric.measure != items.measure) {
    throw_error(name, ".measure (", centering.metric.name, ") differs from items.measure (",
                get_metric(items.measure).name, ")");
  }
}

}  // namespace

void validate_items(const Items& items) {
  const Vectors& vectors = items.vectors;
  validate_dim(vectors.dim);
  if (vectors.rows > kMaxRows) throw_error("items.rows (", vectors.rows, ") exceeds ", kMaxRows);
  if (items.codes) {
    const Codes::Contents& codes = items.codes->contents();
    validate_centering(items, codes.centering, "codes");
    if (codes.format != vectors.format) {
      throw_error("codes.format (", get_name(codes.format), ") differs from items.format (",
                  get_name(vectors.format), ")");
    }
    if (const size_t stored_rows = codes.stored_rows; vectors.rows > stored_rows) {
      throw_error("items.rows (", vectors.rows, ") exceeds the number of rows stored in codes (",
                  stored_rows, ")");
    }
  }
  if (items.layout) {
    if (!items.codes) throw_error("items.layout requires items.codes, which is null");
    validate_centering(items, items.layout->data().axes.centering, "layout");
    if (items.layout->rows() > vectors.rows) {
      throw_error("layout.rows (", items.layout->rows(), ") exceeds items.rows (", vectors.rows,
                  ")");
    }
  }
}

SearchContext::SearchContext(const Items& searched_items, const Queries& search_queries,
                             const Options& options)
    : ExecutionContext(options.threads, *options.kernels, options.progress_callback,
                       search_queries.count),
      items(searched_items),
      queries(search_queries),
      filter(options.filter),
      metric(get_metric(items.measure)),
      metric_kernels(kernels.get_metric_kernels(metric.measure)),
      test_hooks(options.test_hooks) {
  validate_items(items);
  if (queries.vectors.dim != items.vectors.dim) {
    throw_error("queries.dim (", queries.vectors.dim, ") differs from items.dim (",
                items.vectors.dim, ")");
  }
  if (filter.excluded_labels && !filter.labels)
    throw_error("filter.excluded_labels requires filter.labels, which is null");
  if (filter.cursor_scores && !filter.cursor_ids)
    throw_error("filter.cursor_scores requires filter.cursor_ids, which is null");
  for (size_t q = 0; queries.rows && q < queries.count; ++q) {
    if (queries.get_row(q) < queries.vectors.rows) continue;
    throw_error("rows[", q, "] (", queries.rows[q], ") is out of range for ", queries.vectors.rows,
                " rows");
  }
}

bool SearchContext::validate_query(size_t query_index) const {
  const Validity validity = kernels.validate_row(queries.vectors, queries.get_row(query_index));
  const bool is_rejected_zero = validity == Validity::kZero && metric.normalizes;
  progress.set_status_flags((is_invalid(validity) ? kInvalidQuery : 0u) |
                            (is_rejected_zero ? kZeroQuery : 0u));
  return is_rejected_zero || is_invalid(validity);
}

void SearchContext::validate_queries() const {
  for (size_t q = 0; q < queries.count; ++q) validate_query(q);
}

}  // namespace exactknn
