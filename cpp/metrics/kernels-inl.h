// The score formula of each metric, as a policy for the kernels of score_rows-inl.h and
// score_pairs-inl.h. A formula has these members:
//
//     kSumsDifferences  whether the sum is of (q - x)^2, instead of q * x
//     kUsesNorms        whether finish() reads the product of the two squared norms
//     finish            turns the sum into a signed score
//     clip              limits a finite signed score to the metric's range
#pragma once

#include "metrics/metric.h"
#include "metrics/score_pairs-inl.h"
#include "metrics/score_rows-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

struct CosineFormula {
  static constexpr bool kSumsDifferences = false, kUsesNorms = true;
  static EXACTKNN_INLINE F64 finish(F64 sum, F64 squared_norm_product) {
    return sum / vector_sqrt(squared_norm_product);
  }
  static EXACTKNN_INLINE F64 clip(F64 score) {
    return vector_max(vector_min(score, splat<F64>(1.0)), splat<F64>(-1.0));
  }
};

struct DotFormula {
  static constexpr bool kSumsDifferences = false, kUsesNorms = false;
  static EXACTKNN_INLINE F64 finish(F64 sum, F64) { return sum; }
  static EXACTKNN_INLINE F64 clip(F64 score) { return score; }
};

struct L2Formula {
  static constexpr bool kSumsDifferences = true, kUsesNorms = false;
  static EXACTKNN_INLINE F64 finish(F64 sum, F64) { return -vector_sqrt(sum); }
  static EXACTKNN_INLINE F64 clip(F64 score) { return score; }
};

inline MetricKernels get_metric_kernels(Measure measure) {
  switch (measure) {
    case Measure::kCosine:
      return {score_rows<CosineFormula>, score_pairs<CosineFormula>};
    case Measure::kDot:
      return {score_rows<DotFormula>, score_pairs<DotFormula>};
    case Measure::kL2:
      return {score_rows<L2Formula>, score_pairs<L2Formula>};
  }
  __builtin_unreachable();  // get_metric has rejected any other value.
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
