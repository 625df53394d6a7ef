// The kernel of the assignment fast path in reduce/assign.h.
//
// Each query has a lane, so its best and second-best approximate scores stay in registers during
// the loop over the items.
#pragma once

#include "codes/query-inl.h"
#include "metrics/score_rows-inl.h"
#include "reduce/assign.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline constexpr size_t kAssignedQueries = 2 * kLanes, kAssignedItems = kRegisters / 4;

// `columns` holds the queries as [dimension][kAssignedQueries].
EXACTKNN_INLINE void assign_lanes(const float* columns, size_t dim, const AssignmentItems& items,
                                  uint32_t* best_rows) {
  F32 squared_norms[2] = {}, best[2], second_best[2];
  U32 best_indices[2] = {};
  for (size_t v = 0; v < 2; ++v) {
    best[v] = second_best[v] = splat<F32>(-kInfinity32);
    for (size_t j = 0; j < dim; ++j) {
      const F32 values = load<F32>(columns + j * kAssignedQueries + v * kLanes);
      squared_norms[v] = multiply_add(values, values, squared_norms[v]);
    }
  }
  for (uint32_t first = 0; first < items.columns.columns(); first += kAssignedItems) {
    F32 approximate_scores[kAssignedItems][2];
#pragma GCC unroll 8
    for (size_t i = 0; i < kAssignedItems; ++i)
      approximate_scores[i][0] = approximate_scores[i][1] = splat<F32>(items.biases[first + i]);
    const float* factors = &items.columns.at(0, first);
    for (size_t j = 0; j < dim; ++j, factors += PanelMatrix::kWidth) {
      F32 values[2];
      load_vectors(values, columns + j * kAssignedQueries);
#pragma GCC unroll 8
      for (size_t i = 0; i < kAssignedItems; ++i) {
        for (size_t v = 0; v < 2; ++v)
          approximate_scores[i][v] =
              multiply_add(splat<F32>(factors[i]), values[v], approximate_scores[i][v]);
      }
    }
#pragma GCC unroll 8
    for (uint32_t i = 0; i < kAssignedItems; ++i) {
#pragma GCC unroll 2
      for (size_t v = 0; v < 2; ++v) {
        best_indices[v] =
            approximate_scores[i][v] > best[v] ? splat<U32>(first + i) : best_indices[v];
        second_best[v] = vector_max(second_best[v], vector_min(approximate_scores[i][v], best[v]));
        best[v] = vector_max(approximate_scores[i][v], best[v]);
      }
    }
  }
  for (size_t v = 0; v < 2; ++v) {
    // Twice the error of an approximate score and of its float64 score.
    const F32 margin = items.product_error * vector_sqrt(squared_norms[v]) + items.bias_error +
                       items.distance_error * squared_norms[v];
    const F32 checked_norms = squared_norms[v] > AssignmentItems::kMinSquaredNorm
                                  ? squared_norms[v]
                                  : splat<F32>(kInfinity32);
    const F32 max_second_score = checked_norms < AssignmentItems::kMaxSquaredNorm
                                     ? best[v] - margin
                                     : splat<F32>(-kInfinity32);
    store(best_rows + v * kLanes, second_best[v] < max_second_score
                                      ? best_indices[v]
                                      : splat<U32>(AssignmentItems::kUndecided));
  }
}

inline void assign(const Vectors& queries, const AssignmentItems& items, uint32_t* best_rows,
                   Scratch& scratch) {
  const size_t dim = queries.dim;
  float* columns = scratch.allocate<float>(pad_dim(dim) * kAssignedQueries);
  float* float_scratch = scratch.allocate<float>(kLanes * pad_dim(dim));
  double* doubles = scratch.allocate<double>(pad_dim(dim));
  for (size_t first = 0; first < queries.rows; first += kAssignedQueries) {
    for (size_t lane = 0; lane < kAssignedQueries; lane += kLanes) {
      const float* rows[kLanes];
      for (size_t i = 0; i < kLanes; ++i) {
        const size_t q = std::min(first + lane + i, queries.rows - 1);
        float* buffer = float_scratch + i * pad_dim(dim);
        if (queries.format == Format::kFloat64) {
          convert_to_float64(queries, q, doubles, buffer);
          write_floats(doubles, 1, dim, buffer);
          rows[i] = buffer;
        } else {
          rows[i] = read_row<float>(queries, q, buffer);
        }
      }
      for (size_t j = 0; j < dim; j += kLanes) {
        F32 tile[kLanes];
#pragma GCC unroll 16
        for (size_t i = 0; i < kLanes; ++i)
          tile[i] = load_partial(rows[i] + j, std::min(dim - j, kLanes));
        transpose(tile);
#pragma GCC unroll 16
        for (size_t i = 0; i < kLanes; ++i)
          store(columns + (j + i) * kAssignedQueries + lane, tile[i]);
      }
    }
    assign_lanes(columns, dim, items, best_rows + first);
  }
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
