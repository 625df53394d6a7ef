// Builds on an earlier layout. While its axes fit the rows, a new layout keeps its axes and level
// boundaries. A row's codes depend only on those and on its vector, so they are copied instead of
// computed, which saves the rotation: most of the cost of a build.
#pragma once

#include "layout/build_context.h"
#include "layout/layout_data.h"

namespace exactknn {

// Measures a sample of the context's rows against `axes`, which must be rotated.
AxisFit measure_axis_fit(const BuildContext& context, const Axes& axes);

// Whether the rows still resemble those that the axes of `previous` were found for, in number and
// in distribution. It affects speed only: the bounds hold for any axes.
bool can_reuse_axes(const BuildContext& context, const LayoutData& previous);

class ReusedLayout {
 public:
  // `previous_rows` is as in build_layout.
  ReusedLayout(const BuildContext& context, const LayoutData& previous,
               std::span<const int64_t> previous_rows);

  Axes copy_axes() const;
  std::vector<size_t> list_level_boundaries() const;

  // Within each block of `order`, moves the rows that have no previous codes to the front.
  void move_unencoded_rows_first(std::span<uint32_t> order) const;
  size_t count_unencoded_rows(std::span<const uint32_t> rows) const;
  // Writes the codes of the block's other rows, and of its padding. `rows` are the block's.
  void copy_codes(std::span<const uint32_t> rows, const LayoutData& layout, size_t block) const;

 private:
  static constexpr uint32_t kNoPosition = UINT32_MAX;

  bool is_unencoded(uint32_t row) const { return previous_positions_[row] == kNoPosition; }

  const LayoutData& previous_;
  std::vector<uint32_t> previous_positions_;  // For each row, its position in the previous tree.
};

}  // namespace exactknn
