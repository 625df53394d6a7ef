// The screens' part of the cost model. All costs are in the unit that plan/cost_model.h defines.
#include "codes/rounding.h"
#include "plan/cost_model.h"
#include "platform/cpu.h"

namespace exactknn {
namespace {

// A cost that is linear in the dimension.
struct LinearCost {
  double per_dimension, fixed;

  double get_cost(double dim) const { return per_dimension * dim + fixed; }
};

// The arithmetic for one query and one row.
constexpr LinearCost kFloat64ProductCost{0.8, 45}, kFloat64DistanceCost{1.5, 45};
constexpr LinearCost kFloat32PairCost{0.3, 1};
constexpr LinearCost kInt16PairCost{0.16, 8};
constexpr LinearCost kInt8PairCost{0.07, 1};
constexpr LinearCost kInt7PairCost{0.06, 1};
constexpr LinearCost kLevelPairCost{kInt8PairCost.per_dimension, 4};  // For each level.

// Preparing one row, in addition to reading it.
constexpr LinearCost kPackRowCost{2, 80};           // Centering and transposing.
constexpr LinearCost kInt8EncodeRowCost{2, 20};     // After packing.
constexpr LinearCost kInt16EncodeRowCost{4, 1000};  // Without packing.
constexpr double kLowDimPackRowCost = 10;
constexpr double kFloat64ConvertValueCost = 2;  // For each value. It overlaps with reading.
constexpr double kReencodeRowCost = 2;  // For each query, as every batch encodes the row again.
constexpr double kCodeHeaderCost = 8, kLevelHeaderCost = 16;

// Rescoring one candidate is limited by reading its row.
constexpr double kLastLevelCacheBytes = 16e6;
constexpr double kCachedByteCost = 0.3;  // If all rows fit in that cache.
// The many candidates of a 4-bit screen are also buffered and filtered several times.
constexpr LinearCost kInt4CandidateCost{5, 1000};

// The minimum number of candidates for each result.
constexpr double kFineCandidatesPerResult = 1.1;  // For float32 and int16.
constexpr double kInt8CandidatesPerResult = 1.3, kInt4CandidatesPerResult = 50;
// The quantization step, relative to the largest value of a row.
constexpr double kInt16Step = 2.0 / 4095, kInt8Step = 1.0 / 127, kInt4Step = 1 / 7.5;

// The blocks that stay active at a level, and the candidates after the last, grow with these powers
// of the result count.
constexpr double kLevelDepthExponent = 0.4, kLevelCandidateExponent = 0.85;

// Where each screen is worth trying.
constexpr double kMaxFloat32Dim = 4096;  // A larger packed block overflows the cache.
constexpr double kMinInt16Queries = 16;  // Each query occupies a lane.
constexpr double kMaxInt4Queries = 8;    // Larger batches are limited by arithmetic, not by memory.
// Fewer queries or dimensions do not amortize unpacking a block.
constexpr double kMinInt7Queries = 64, kMinInt7Dim = 64;
constexpr double kMaxMemoryBoundQueries = 4;
// The smallest search, in rows * queries * values, for which a bounding screen amortizes encoding
// the queries. Without codes it must also amortize computing a Centering.
constexpr double kMinScreenedValues = 1 << 14, kMinScreenedValuesWithoutCodes = 1 << 19;
constexpr double kRowOverheadValues = 48;   // The fixed cost of scoring a row, in values.
constexpr double kMaxResultFraction = 0.4;  // With more results, bounds prune too few rows.

double estimate_packing_cost(const Workload& workload) {
  return workload.row_bytes() + kPackRowCost.get_cost(workload.dim());
}

double estimate_rescoring_cost(const Workload& workload) {
  const bool is_cached = workload.row_count * workload.row_bytes() < kLastLevelCacheBytes;
  return workload.row_bytes() * (is_cached ? kCachedByteCost : 1);
}

// The fraction of the pairs that become candidates. It models the scores as Gaussian, and counts
// the rows within the quantization error of the threshold. Items with a low effective dimension
// leave fewer, because their scores have a longer tail.
double estimate_candidate_fraction(const Workload& workload, double quantization_step,
                                   double min_candidates_per_result) {
  if (workload.result_count == 0) return 0;
  const double result_fraction = std::min(workload.result_count / workload.row_count, 1.0);
  // Without codes there is no sample, so assume effective_dim = dim only if dim > 4096.
  const double default_dim = workload.dim() > 4096 ? workload.dim() : 0;
  const double effective_dim =
      workload.items.codes ? workload.items.codes->contents().centering.effective_dim : default_dim;
  // Both are in standard deviations. The first approximates the inverse of the Gaussian tail.
  const double threshold_z = std::sqrt(-2 * std::log(result_fraction)) - 0.7;
  const double error_z =
      quantization_step * std::sqrt(effective_dim) * effective_dim / workload.dim();
  const double candidates_per_result =
      std::erfc((threshold_z - error_z) / std::sqrt(2.0)) / std::erfc(threshold_z / std::sqrt(2.0));
  return result_fraction * std::max(min_candidates_per_result, candidates_per_result);
}

double estimate_float64_cost(const Workload& workload) {
  const LinearCost pair = workload.metric.is_euclidean ? kFloat64DistanceCost : kFloat64ProductCost;
  return std::max(workload.row_bytes(), kFloat64ConvertValueCost * workload.dim()) +
         workload.query_count * pair.get_cost(workload.dim());
}

double estimate_float32_cost(const Workload& workload) {
  if (workload.dim() > kMaxFloat32Dim) return kInfinity;
  const double read_cost = is_low_dimensional(workload.items.vectors, workload.metric)
                               ? workload.row_bytes() + kLowDimPackRowCost
                               : estimate_packing_cost(workload);
  const double candidate_fraction =
      workload.result_count / workload.row_count * kFineCandidatesPerResult;
  return read_cost +
         workload.query_count * (kFloat32PairCost.get_cost(workload.dim()) +
                                 candidate_fraction * estimate_rescoring_cost(workload));
}

double estimate_int16_cost(const Workload& workload) {
  if (workload.query_count > 0 && workload.query_count < kMinInt16Queries) return kInfinity;
  const double candidate_fraction =
      estimate_candidate_fraction(workload, kInt16Step, kFineCandidatesPerResult);
  return workload.row_bytes() + kInt16EncodeRowCost.get_cost(workload.dim()) +
         workload.query_count * (kInt16PairCost.get_cost(workload.dim()) +
                                 candidate_fraction * estimate_rescoring_cost(workload));
}

double estimate_int8_cost(const Workload& workload) {
  // The levels already are int8 codes of these rows.
  if (workload.layout && !workload.layout->levels.empty()) return kInfinity;
  const double read_cost = workload.has_codes ? workload.dim() + kCodeHeaderCost
                                              : estimate_packing_cost(workload) +
                                                    kInt8EncodeRowCost.get_cost(workload.dim()) +
                                                    kReencodeRowCost * workload.query_count;
  const double candidate_fraction = estimate_candidate_fraction(
      workload, kInt8Step + 1.0 / workload.kernels.max_query_code, kInt8CandidatesPerResult);
  return read_cost +
         workload.query_count * (kInt8PairCost.get_cost(workload.dim()) +
                                 candidate_fraction * estimate_rescoring_cost(workload));
}

double estimate_int4_cost(const Workload& workload) {
  if (!workload.has_codes || workload.query_count > kMaxInt4Queries) return kInfinity;
  const double candidate_count =
      workload.query_count *
      estimate_candidate_fraction(workload, kInt4Step, kInt4CandidatesPerResult);
  const double skipped_bytes = workload.dim() / 2;
  return estimate_int8_cost(workload) - skipped_bytes +
         candidate_count * kInt4CandidateCost.get_cost(workload.dim());
}

double estimate_int7_cost(const Workload& workload) {
  const double dim = workload.dim();
  // A fitted curve: the screen saves little on short rows, and leaves more candidates on long ones.
  const double min_rows_per_result = 300 + 1e5 / dim + dim * dim / 200;
  if (workload.query_count < kMinInt7Queries || dim < kMinInt7Dim || !get_cpu_features().is_zen5 ||
      workload.row_count < (workload.result_count + 2) * min_rows_per_result) {
    return kInfinity;
  }
  return estimate_int8_cost(workload) -
         workload.query_count * (kInt8PairCost.get_cost(dim) - kInt7PairCost.get_cost(dim));
}

// `bits` is 4 or 8. It extrapolates from the statistics of the layout's calibration.
double estimate_levels_cost(const Workload& workload, int bits) {
  if (bits == 4 && workload.query_count > 2 * kMaxInt4Queries) return kInfinity;
  const LayoutData& layout = *workload.layout;
  const PruningStats::CodeStats& stats = bits == 4 ? layout.stats.int4 : layout.stats.int8;
  const double result_ratio = std::max(workload.result_count / PruningStats::kResultCount, 1.0);
  const double depth_power = std::pow(result_ratio, -kLevelDepthExponent);
  double cost = 0;
  for (size_t l = 0; l < layout.levels.size(); ++l) {
    const double active_fraction = std::pow(stats.fractions[l], depth_power);
    // A block's level is read if any query is still active in it.
    const double read_fraction =
        1 - std::pow(1 - std::min(active_fraction, 1.0), std::max(workload.query_count, 1.0));
    const auto width = static_cast<double>(layout.levels[l].dim());
    cost += read_fraction * (width * bits / 8 + kLevelHeaderCost) +
            active_fraction * workload.query_count * kLevelPairCost.get_cost(width);
  }
  const double candidate_count =
      std::max(stats.candidate_count * std::pow(result_ratio, kLevelCandidateExponent),
               kInt8CandidatesPerResult * workload.result_count);
  const double candidate_cost =
      bits == 4 ? kInt4CandidateCost.get_cost(workload.dim()) : estimate_rescoring_cost(workload);
  return cost + workload.query_count * (candidate_count / workload.row_count) * candidate_cost;
}

// Each fraction below is about where rescoring starts to cost more than the finer screen would. For
// int8, a candidate costs as much as screening 5 rows for a single query, or 30 rows for a batch.
Escalation get_float32_escalation(const Workload& workload) {
  return {ScreenId::kFloat64, workload.query_count <= kMaxMemoryBoundQueries ? 0.5 : 0.3};
}

Escalation get_int8_escalation(const Workload& workload) {
  if (workload.query_count <= kMaxMemoryBoundQueries) return get_float32_escalation(workload);
  const double float32_cost = estimate_float32_cost(workload);
  if (estimate_int16_cost(workload) < float32_cost) return {ScreenId::kInt16, 0.04};
  return float32_cost < kInfinity ? Escalation{ScreenId::kFloat32, 0.1}
                                  : get_float32_escalation(workload);
}

double get_max_int4_rescored_fraction(const Workload& workload) {
  return std::min(0.08, 0.2 / workload.query_count);
}

}  // namespace

double estimate_screen_cost(ScreenId screen, const Workload& workload) {
  switch (screen) {
    case ScreenId::kFloat64:
      return estimate_float64_cost(workload);
    case ScreenId::kFloat32:
      return estimate_float32_cost(workload);
    case ScreenId::kInt16:
      return estimate_int16_cost(workload);
    case ScreenId::kInt8:
      return estimate_int8_cost(workload);
    case ScreenId::kInt4:
      return estimate_int4_cost(workload);
    case ScreenId::kInt7:
      return estimate_int7_cost(workload);
    case ScreenId::kLevels8:
      return estimate_levels_cost(workload, 8);
    case ScreenId::kLevels4:
      return estimate_levels_cost(workload, 4);
  }
  __builtin_unreachable();
}

Escalation get_escalation(ScreenId screen, const Workload& workload) {
  switch (screen) {
    case ScreenId::kFloat64:
      return {ScreenId::kFloat64, kInfinity};
    case ScreenId::kFloat32:
      return get_float32_escalation(workload);
    case ScreenId::kInt16:
      return {workload.dim() > kMaxFloat32Dim ? ScreenId::kFloat64 : ScreenId::kFloat32, 0.1};
    case ScreenId::kInt8:
    case ScreenId::kLevels8:
      return get_int8_escalation(workload);
    case ScreenId::kInt4:
      return {ScreenId::kInt8, get_max_int4_rescored_fraction(workload)};
    case ScreenId::kInt7:
      return {ScreenId::kInt8, 0.02};
    case ScreenId::kLevels4:
      return {ScreenId::kLevels8, get_max_int4_rescored_fraction(workload) / 4};
  }
  __builtin_unreachable();
}

ScreenChoice select_cheapest_screen(const Workload& workload) {
  const double value_count =
      workload.row_count * (workload.dim() + kRowOverheadValues) * workload.query_count;
  const bool are_bounds_profitable =
      workload.result_count < kMaxResultFraction * workload.row_count &&
      value_count >= (workload.items.codes ? kMinScreenedValues : kMinScreenedValuesWithoutCodes);
  ScreenChoice cheapest;
  for (const ScreenDescriptor& kind : workload.kernels.screens) {
    if (kind.computes_bounds() && !are_bounds_profitable) continue;
    if (!kind.can_run(workload.metric, workload.layout)) continue;
    const double row_cost = estimate_screen_cost(kind.id, workload);
    if (row_cost < cheapest.row_cost) cheapest = {&kind, row_cost};
  }
  return cheapest;
}

}  // namespace exactknn
