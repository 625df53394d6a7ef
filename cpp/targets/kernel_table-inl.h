// Compiles every kernel for the current instruction set, and defines its table.
#pragma once

#include "codes/quantizers-inl.h"
#include "layout/kernels-inl.h"
#include "metrics/kernels-inl.h"
#include "reduce/assign-inl.h"
#include "screens/registry-inl.h"
#include "simd/select-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

extern const Kernels kKernels;
constinit const Kernels kKernels = {
    .validate_row = validate_row,
    .convert_to_float64 = convert_to_float64,
    .count_greater = count_greater,
    .estimate_kth_largest = estimate_kth_largest,
    .filter_candidates = filter_candidates,
    .get_metric_kernels = get_metric_kernels,
    .quantizers = kQuantizers,
    .layout = kLayoutKernels,
    .screens = kScreens,
    .max_query_code = kMaxQueryCode,
    .assign = assign,
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
