// Encodes one query for one screen, and computes the query's side of the bound.
//
// Let p be the query, normalized for cosine, and y a centered row. Every metric of kProductScreens
// ranks the rows by r.y + weight * bias, where:
//
//     dot, cosine   p = r + weight * axis     bias = axis.y
//     l2            r = scale * p - center    bias = -|y|^2 / 2, weight = 1
//
// Removing the axis from p leaves only the part that distinguishes the items to be quantized.
#pragma once

#include "codes/centering.h"
#include "codes/rounding.h"
#include "codes/score_map.h"
#include "simd/lanes-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// The query's side of a bound, in units of its quantization step.
struct QueryCode {
  ScoreMap map;
  double weight = 0;
  double norm = 0;   // The norm of the code. It multiplies a row's quantization error.
  double error = 0;  // The norm of the query's own error. It multiplies a row's norm.
  int32_t sum = 0;
};

struct CenteredQuery {
  double weight = 1;
  double center_product = 0;  // p.center
  double norm = 0;
  double max_magnitude = 0;
};

// Writes r to `out`, for p = query * multiplier. `subtracts_center` selects the l2 form above.
inline CenteredQuery center_query(const double* query, double multiplier,
                                  const Centering& centering, bool subtracts_center, double* out) {
  const size_t padded_dim = round_up(centering.dim, kDoubleLanes);
  CenteredQuery result;
  if (!subtracts_center) {
    F64 weights{}, products{};
    for (size_t j = 0; j < padded_dim; j += kDoubleLanes) {
      weights += load<F64>(query + j) * load_as_double(&centering.axis[j]);
      products += load<F64>(query + j) * load<F64>(&centering.center[j]);
    }
    result.weight = reduce_sum(weights) * multiplier;
    result.center_product = reduce_sum(products) * multiplier;
  }
  F64 squared_norms{}, max_magnitude{};
  for (size_t j = 0; j < pad_dim(centering.dim); j += kDoubleLanes) {
    const F64 p = load<F64>(query + j) * multiplier;
    const F64 r = subtracts_center ? p * centering.scale - load<F64>(&centering.center[j])
                                   : p - result.weight * load_as_double(&centering.axis[j]);
    store(out + j, r);
    squared_norms += r * r;
    max_magnitude = vector_max(max_magnitude, vector_max(r, -r));
  }
  result.norm = std::sqrt(reduce_sum(squared_norms));
  result.max_magnitude = reduce_max(max_magnitude);
  return result;
}

inline void write_floats(const double* values, double multiplier, size_t dim, void* out) {
  for (size_t j = 0; j < pad_dim(dim); j += kLanes) {
    store(static_cast<float*>(out) + j,
          narrow_to_float(load<F64>(values + j) * multiplier,
                          load<F64>(values + j + kDoubleLanes) * multiplier));
  }
}

// Rounds `values` to signed bytes. Sets code.norm and code.sum from the bytes, and code.error to
// the norm of the rounding error.
inline void write_bytes(float* values, size_t dim, int8_t* __restrict out, QueryCode& code) {
  F32 squared_norms{}, errors{}, sums{};
  for (size_t j = 0; j < pad_dim(dim); j += kLanes) {
    const F32 scaled = load<F32>(values + j), rounded = (scaled + 0x1.8p23f) - 0x1.8p23f;
    squared_norms = multiply_add(rounded, rounded, squared_norms);
    errors = multiply_add(scaled - rounded, scaled - rounded, errors);
    sums += rounded;  // Exact, because it stays below 2^24.
    store_bytes(out + j, __builtin_convertvector(rounded, I32));
  }
  code.norm = std::sqrt(reduce_sum(squared_norms)) * (1 + bound_float32_error(dim));
  code.error = std::sqrt(reduce_sum(errors)) * (1 + bound_float32_error(dim));
  code.sum = static_cast<int32_t>(reduce_sum(sums));
}

// The ScoreMap for approximate scores of the form -multiplier * d^2 / 2, where d is the scaled
// distance between query and row, after normalization for cosine. `displacement` bounds how far
// rounding has moved the two vectors, in the same units.
inline ScoreMap create_distance_map(const Centering& centering, double multiplier,
                                    double displacement, double relative_error) {
  const bool normalizes = centering.metric.normalizes;
  ScoreMap map;
  map.is_distance = !normalizes;
  map.offset = normalizes;
  map.multiplier = multiplier * centering.scale * centering.scale;
  map.absolute_error = 2 * displacement * displacement + 0x1p-60;
  if (normalizes) map.absolute_error += bound_float64_error(centering.dim) * map.multiplier;
  map.sqrt_error = displacement > 0 ? 3 * displacement + 0x1p-60 : 0;
  map.relative_error = relative_error;
  return map;
}

// Encodes the query for a screen that sums products: as bytes of magnitude up to `max_code`, or as
// floats if max_code is 0. `sum_length` is the longest chain of float32 additions in that screen.
inline QueryCode encode_query(const double* query, double squared_norm, const Centering& centering,
                              int max_code, size_t sum_length, uint32_t* out, float* scratch) {
  const size_t dim = centering.dim;
  const bool is_euclidean = centering.metric.is_euclidean, normalizes = centering.metric.normalizes;
  double* r = reinterpret_cast<double*>(scratch);
  const double query_norm = std::sqrt(squared_norm);
  const CenteredQuery centered =
      center_query(query, normalizes ? 1 / query_norm : 1, centering, is_euclidean, r);

  // Approximate scores are in units of the query's quantization step. `min_step` keeps the product
  // of the weight and a bias from overflowing float32.
  const double min_step = is_euclidean ? 0x1p-30 : 0x1p-24 * std::abs(centered.weight) + 0x1p-300;
  const double inverse_step =
      1 / std::max(centered.max_magnitude / (max_code ? max_code : 127), min_step);
  QueryCode code;
  if (max_code == 0) {
    write_floats(r, inverse_step, dim, out);
  } else {
    float* float_scratch = scratch + 2 * pad_dim(dim);
    write_floats(r, inverse_step, dim, float_scratch);
    write_bytes(float_scratch, dim, reinterpret_cast<int8_t*>(out), code);
  }
  code.weight = centered.weight * inverse_step;
  // This includes the part of the float64 score's error that is proportional to the row's norm. The
  // constant part goes into the map, below.
  const double relative_error = bound_float32_error(sum_length) + 2 * bound_float64_error(dim);
  code.error +=
      relative_error * (centered.norm * inverse_step + (is_euclidean ? 0 : std::abs(code.weight)));

  ScoreMap& map = code.map;
  map.is_distance = is_euclidean;
  map.multiplier = centering.scale * (is_euclidean ? centering.scale : 1) * inverse_step;
  const double query_distance = centered.norm / centering.scale;
  map.offset = is_euclidean ? -0.5 * query_distance * query_distance
                            : centered.center_product / centering.scale;
  // The float64 score's error grows with the uncentered norms. For l2 it grows with the distance
  // instead, because the vectors are subtracted first.
  const double term_magnitude = is_euclidean ? query_distance * query_distance
                                : normalizes ? 1
                                             : query_norm * centering.center_norm / centering.scale;
  const double score_error =
      bound_float64_error(dim) * term_magnitude + (normalizes ? kNormalizingError : 0);
  map.absolute_error = score_error * map.multiplier + 0x1p-60;
  return code;
}

// The error of a pair is code.norm * row_error + code.error * row_norm. To get it from one product
// in the tile, a row's error term is row_error + norm_fraction * row_norm, with one fraction for
// the whole batch. Any fraction is valid. This one is near the mean of code.error / code.norm,
// which keeps most bounds tight.
inline float select_norm_fraction(std::span<const QueryCode> codes) {
  double ratios = 0;
  for (const QueryCode& code : codes) ratios += std::min(code.error / (code.norm + 1), 0.25);
  return static_cast<float>(1.1 * ratios / static_cast<double>(codes.size()) + 0x1p-20);
}

// The factor by which that error term covers both parts of this query's error.
inline float compute_error_coefficient(const QueryCode& code, float norm_fraction) {
  return static_cast<float>(std::max({code.norm, code.error / norm_fraction, 0x1p-20}) *
                            (1 + 0x1p-18));
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
