// The list of screens. If two have the same estimated cost, the planner takes the earlier.
#pragma once

#include "screens/float32-inl.h"
#include "screens/float64-inl.h"
#include "screens/int16-inl.h"
#include "screens/int4-inl.h"
#include "screens/int7-inl.h"
#include "screens/int8-inl.h"
#include "screens/levels-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// clang-format off
inline constexpr ScreenDescriptor kScreens[] = {
    Float64Screen::kDescriptor,
    Float32Screen::kDescriptor,
    Int16Screen::kDescriptor,
    Int8Screen::kDescriptor,
    Int4Screen::kDescriptor,
#if defined(EXACTKNN_TARGET_HAS_INT7)
    Int7Screen::kDescriptor,
#endif
    LevelScreen<8>::kDescriptor,
    LevelScreen<4>::kDescriptor,
};
// clang-format on

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
