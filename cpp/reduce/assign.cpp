#include "reduce/assign.h"

#include "codes/rounding.h"
#include "scan/pair_scorer.h"

namespace exactknn {

std::optional<AssignmentItems> prepare_assignment(const SearchContext& context) {
  const Vectors& vectors = context.items.vectors;
  const bool is_euclidean = context.metric.is_euclidean;
  AssignmentItems items{
      {vectors.dim, vectors.rows}, std::vector(pad_dim(vectors.rows), -kInfinity32), 0, 0, 0};
  Scratch scratch;
  double* values = scratch.allocate<double>(pad_dim(vectors.dim));
  float* float_scratch = scratch.allocate<float>(pad_dim(vectors.dim));
  double max_squared_norm = 0;
  for (size_t row = 0; row < vectors.rows; ++row) {
    const double squared_norm =
        context.kernels.convert_to_float64(vectors, row, values, float_scratch);
    if (!(squared_norm > items.kMinSquaredNorm && squared_norm < items.kMaxSquaredNorm)) return {};
    const double multiplier = context.metric.normalizes ? 1 / std::sqrt(squared_norm) : 1;
    for (size_t j = 0; j < vectors.dim; ++j) {
      items.columns.at(j, row) = static_cast<float>(values[j] * multiplier);
    }
    items.biases[row] = is_euclidean ? static_cast<float>(-0.5 * squared_norm) : 0;
    max_squared_norm = std::max(max_squared_norm, squared_norm * multiplier * multiplier);
  }
  const double relative_error = 2 * bound_float32_error(vectors.dim);
  items.product_error = static_cast<float>(relative_error * std::sqrt(max_squared_norm));
  items.bias_error = is_euclidean ? static_cast<float>(relative_error * max_squared_norm) : 0;
  items.distance_error =
      is_euclidean ? static_cast<float>(2 * bound_float64_error(vectors.dim)) : 0;
  return items;
}

std::vector<int64_t> assign_queries(const SearchContext& context, const AssignmentItems& items,
                                    int64_t* ids, double* scores) {
  constexpr size_t kChunkQueries = 1536;
  static_assert(kChunkQueries % (2 * kMaxLanes) == 0, "The kernel writes pairs of whole vectors");
  const Vectors& queries = context.queries.vectors;
  std::vector<std::vector<int64_t>> undecided_by_chunk(ceil_div(queries.rows, kChunkQueries));
  context.parallel_for(undecided_by_chunk.size(), [&](size_t chunk) {
    const size_t first = chunk * kChunkQueries,
                 count = std::min(kChunkQueries, queries.rows - first);
    uint32_t best_rows[kChunkQueries];
    {
      Scratch scratch;  // Released before the PairScorer takes this thread's cached scratch.
      context.kernels.assign({queries.row(first), queries.format, count, queries.dim}, items,
                             best_rows, scratch);
    }
    PairScorer scorer(context);
    for (size_t i = 0, q = first; i < count; ++i, ++q) {
      if (best_rows[i] == AssignmentItems::kUndecided) {
        undecided_by_chunk[chunk].push_back(static_cast<int64_t>(q));
        continue;
      }
      ids[q] = context.items.get_id(best_rows[i]);
      scorer.add(q, best_rows[i], scores + q);
    }
    scorer.flush();
    context.progress.advance((count - undecided_by_chunk[chunk].size()) * Progress::kStepsPerUnit);
  });
  std::vector<int64_t> undecided;
  for (const std::vector<int64_t>& indices : undecided_by_chunk) {
    undecided.insert(undecided.end(), indices.begin(), indices.end());
  }
  return undecided;
}

}  // namespace exactknn
