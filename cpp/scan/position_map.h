// A scan iterates over positions, in blocks of kBlockRows. A PositionMap gives the row at each
// position, and whether it is allowed. A position differs from its row only under a layout, or when
// the allowed rows are gathered into a list.
#pragma once

#include <bit>

#include "simd/kernels.h"

namespace exactknn {

// A bit for each position of `block` that lies in [first, end). The range must overlap the block.
inline uint64_t make_range_mask(size_t block, size_t first, size_t end) {
  const size_t start = block * kBlockRows, count = std::min(end - start, kBlockRows);
  return ~uint64_t{0} >> (kBlockRows - count) & ~uint64_t{0} << (std::max(first, start) - start);
}

// Writes the positions of `block` whose bits are set, and returns their count.
inline size_t list_positions(uint64_t position_mask, size_t block, uint32_t* out) {
  size_t count = 0;
  for (; position_mask; position_mask &= position_mask - 1) {
    out[count++] = static_cast<uint32_t>(block * kBlockRows + std::countr_zero(position_mask));
  }
  return count;
}

struct PositionMap {
  size_t count = 0;
  // The rows at the first positions. Any later position p holds row p.
  std::span<const uint32_t> order = {};
  const uint8_t* mask = nullptr;  // Non-zero for each allowed row. If null, all rows are allowed.

  uint32_t get_row(size_t position) const {
    return position < order.size() ? order[position] : static_cast<uint32_t>(position);
  }

  // Clears the bits of the positions of `block` whose rows are not allowed.
  uint64_t apply_mask(size_t block, uint64_t position_mask) const {
    return mask ? position_mask & load_mask_bits(block) : position_mask;
  }

  // Lists the rows at the selected positions of `block`, followed by those of `next_block` for
  // prefetching. `out` must hold 2 * kBlockRows rows.
  RowList list_rows(size_t block, uint64_t position_mask, size_t next_block,
                    uint64_t next_position_mask, uint32_t* out) const;

  RowList list_all_rows(size_t block, size_t next_block, uint32_t* out) const {
    return list_rows(block, make_range_mask(block, 0, count), next_block,
                     make_range_mask(next_block, 0, count), out);
  }

 private:
  uint64_t load_mask_bits(size_t block) const;
};

// Returns the listed rows without repeats, and without those that are out of range.
std::vector<uint32_t> deduplicate_rows(std::span<const int64_t> input, size_t row_count);

// The rows that `mask` allows, and an estimate of their count.
std::vector<uint32_t> list_allowed_rows(const uint8_t* mask, size_t row_count);
size_t estimate_allowed_count(const uint8_t* mask, size_t row_count);

}  // namespace exactknn
