// The list of quantizers, in order of preference.
#pragma once

#include "codes/nibble_quantizer-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline constexpr Quantizer kQuantizers[] = {nibble::kQuantizer};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
