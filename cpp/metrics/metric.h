// The definition of each metric. Other code reads the fields of a Metric, and never compares a
// Measure. Only this file and metrics/kernels-inl.h switch on it, and the build rejects a switch
// that omits an enumerator.
#pragma once

#include <string_view>

#include "platform/errors.h"
#include "simd/kernels.h"

namespace exactknn {

enum class ScoreOrder { kHighestFirst, kLowestFirst };

// The screens are grouped by what their proofs assume about a metric. These are bit flags.
enum ScreenFamily : unsigned {
  kExhaustiveScreens = 1,  // They score every row, so they assume nothing.
  kProductScreens = 2,     // The ranking is that of r.y + weight * bias; see codes/query-inl.h.
  kLayoutScreens = 4,      // The score is also invariant under rotation; see layout/axes.h.
};

struct Metric {
  Measure measure;
  std::string_view name;
  ScoreOrder order;
  unsigned screen_families;  // The families that support this metric.
  // The form of the score, for the product and layout screens. A metric that either family supports
  // must set exactly one of these three.
  bool normalizes = false;        // The inner product of the vectors after scaling to unit norm.
  bool is_inner_product = false;  // The inner product of the vectors as they are.
  bool is_euclidean = false;      // The Euclidean distance.

  constexpr bool supports(ScreenFamily family) const { return screen_families & family; }

  // Whether every score of such a vector is NaN.
  constexpr bool has_nan_score(Validity validity) const {
    return validity == Validity::kNotFinite || (validity == Validity::kZero && normalizes);
  }

  // The core ranks by signed score, for which higher is always better: it is the score, negated if
  // the lowest is best, and -inf in place of NaN.
  double to_signed_score(double score) const {
    return std::isnan(score) ? -kInfinity : apply_sign(score);
  }
  double to_score(double signed_score) const {
    return signed_score == -kInfinity ? std::nan("") : apply_sign(signed_score);
  }

  // The lowest signed score that satisfies a user's threshold. It is above -inf, so that a NaN
  // score never satisfies it.
  double to_pruning_threshold(double threshold) const {
    return std::max(to_signed_score(threshold), std::numeric_limits<double>::lowest());
  }
  // The threshold that every score except NaN satisfies.
  constexpr double loosest_threshold() const { return apply_sign(-kInfinity); }

  constexpr double apply_sign(double value) const {
    return order == ScoreOrder::kLowestFirst ? -value : value;
  }
};

inline constexpr unsigned kRealVectorScreens =
    kExhaustiveScreens | kProductScreens | kLayoutScreens;

inline constexpr Metric kCosineMetric{.measure = Measure::kCosine,
                                      .name = "cosine",
                                      .order = ScoreOrder::kHighestFirst,
                                      .screen_families = kRealVectorScreens,
                                      .normalizes = true};

inline constexpr Metric kDotMetric{.measure = Measure::kDot,
                                   .name = "dot",
                                   .order = ScoreOrder::kHighestFirst,
                                   .screen_families = kRealVectorScreens,
                                   .is_inner_product = true};

inline constexpr Metric kL2Metric{.measure = Measure::kL2,
                                  .name = "l2",
                                  .order = ScoreOrder::kLowestFirst,
                                  .screen_families = kRealVectorScreens,
                                  .is_euclidean = true};

// Returns null for a value that is not an enumerator.
constexpr const Metric* find_metric(Measure measure) {
  switch (measure) {
    case Measure::kCosine:
      return &kCosineMetric;
    case Measure::kDot:
      return &kDotMetric;
    case Measure::kL2:
      return &kL2Metric;
  }
  return nullptr;
}

// The product and layout screens would bound a metric that names no form as if it were a distance.
static_assert(
    [] {
      for (int value = 0; const Metric* metric = find_metric(static_cast<Measure>(value));
           ++value) {
        const bool needs_form =
            metric->supports(kProductScreens) || metric->supports(kLayoutScreens);
        if (needs_form && metric->normalizes + metric->is_inner_product + metric->is_euclidean != 1)
          return false;
      }
      return true;
    }(),
    "a metric with product or layout screens must set exactly one of the three forms");

inline const Metric& get_metric(Measure measure) {
  if (const Metric* metric = find_metric(measure)) return *metric;
  throw_error("measure (", static_cast<int>(measure), ") is not an enumerator of Measure");
}

inline const Metric& get_metric(std::string_view name) {
  for (int value = 0; const Metric* metric = find_metric(static_cast<Measure>(value)); ++value) {
    if (metric->name == name) return *metric;
  }
  throw_error("there is no measure named '", name, "'");
}

// The exact float64 score of one metric, compiled for one instruction set.
struct MetricKernels {
  // Scores every listed row against every query, and writes signed scores as [query][kBlockRows].
  // Returns whether any score is NaN.
  bool (*score_rows)(const Vectors& items, RowList rows, Float64Vectors queries,
                     double* signed_scores, float* scratch);
  // Writes the signed score of item rows.rows[i] and query query_rows[i], for each i.
  void (*score_pairs)(const Vectors& items, RowList rows, const Vectors& queries,
                      const size_t* query_rows, double* signed_scores, float* scratch);
};

}  // namespace exactknn
