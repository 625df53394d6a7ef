// Builds a layout: finds the axes, orders the rows, bounds the blocks, and encodes the levels.
#pragma once

#include <optional>

#include "layout/calibrator.h"

namespace exactknn {

inline constexpr size_t kMinLayoutRows = 2048;
// Finding the axes takes time in proportion to dim^2 or more, and a query saves at most rows * dim.
// With fewer rows than this for each dimension, tens of thousands of queries would not amortize it.
inline constexpr size_t kMinLayoutRowsPerDim = 4;
inline constexpr size_t kMaxLayoutDim = 4096;  // The covariance matrix takes 64 MB at this size.
// In more dimensions, rotating a query onto every axis costs more than it saves.
inline constexpr size_t kMaxFullyRotatedDim = 2048;

// Lets a test override the builder's decisions.
struct LayoutOverrides {
  bool always_builds = false;                 // Even if the layout is too small or unprofitable.
  bool maximizes_level_count = false;         // Starts a level every kLevelGranularity axes.
  std::optional<bool> encodes_all_axes = {};  // Or only the leading ones.
};

// Whether `items` are eligible for a layout. It may still turn out to be unprofitable.
bool supports_layout(const Items& items, const LayoutOverrides& overrides = {});

// Returns null if the calibration queries show too little gain. Requires supports_layout().
std::unique_ptr<LayoutData> build_layout_data(const BuildContext& context,
                                              const Calibrator& calibrator,
                                              const LayoutOverrides& overrides);

// Builds a layout with the axes and level boundaries of `previous`, or returns null if they no
// longer fit the rows. `previous_rows` is as in build_layout.
std::unique_ptr<LayoutData> rebuild_layout_data(const BuildContext& context,
                                                const LayoutData& previous,
                                                std::span<const int64_t> previous_rows,
                                                const Calibrator& calibrator);

}  // namespace exactknn
