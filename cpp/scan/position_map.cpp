#include "scan/position_map.h"

#include <numeric>

namespace exactknn {

uint64_t PositionMap::load_mask_bits(size_t block) const {
  const size_t first = block * kBlockRows, size = std::min(count - first, kBlockRows);
  uint8_t gathered[kBlockRows];
  const uint8_t* flags = mask + first;
  if (first < order.size() || size < kBlockRows) {
    const bool is_permuted = first + kBlockRows <= order.size();
    for (size_t i = 0; is_permuted && i < kBlockRows; ++i) gathered[i] = mask[order[first + i]];
    for (size_t i = 0; !is_permuted && i < kBlockRows; ++i) {
      gathered[i] = i < size && mask[get_row(first + i)];
    }
    flags = gathered;
  }
  uint64_t position_mask = 0;
  for (size_t i = 0; i < kBlockRows; i += 8) {
    constexpr uint64_t kLow7 = 0x7f7f7f7f7f7f7f7f;
    uint64_t bytes;
    std::memcpy(&bytes, flags + i, 8);
    const uint64_t nonzero = (((bytes & kLow7) + kLow7) | bytes) & ~kLow7;
    // The multiplication gathers the top bit of each byte.
    position_mask |= (nonzero * 0x0002040810204081 >> 56) << i;
  }
  return position_mask;
}

RowList PositionMap::list_rows(size_t block, uint64_t position_mask, size_t next_block,
                               uint64_t next_position_mask, uint32_t* out) const {
  const auto append_block = [&](size_t source_block, uint64_t selected, uint32_t* rows) {
    const size_t first = source_block * kBlockRows;
    if (~selected == 0 && first >= order.size()) {
      std::iota(rows, rows + kBlockRows, static_cast<uint32_t>(first));
    } else if (~selected == 0 && first + kBlockRows <= order.size()) {
      std::copy_n(&order[first], kBlockRows, rows);
    } else {
      const size_t listed_count = list_positions(selected, source_block, rows);
      for (size_t i = 0; first < order.size() && i < listed_count; ++i) rows[i] = get_row(rows[i]);
      return listed_count;
    }
    return kBlockRows;
  };
  const size_t listed_count = append_block(block, position_mask, out);
  const bool is_contiguous =
      (position_mask & (position_mask + 1)) == 0 && block * kBlockRows >= order.size();
  return {out, listed_count,
          listed_count + append_block(next_block, next_position_mask, out + listed_count),
          is_contiguous};
}

std::vector<uint32_t> deduplicate_rows(std::span<const int64_t> input, size_t row_count) {
  std::vector<uint32_t> result(input.size());
  size_t count = 0;
  const auto append = [&](int64_t row, bool is_new) {
    result[count] = static_cast<uint32_t>(row);
    count += is_new;
  };
  // A bitmap of all rows is cheaper than sorting if at least one row in 4096 is listed.
  if (input.size() * 4096 >= row_count) {
    std::vector<uint64_t> seen(row_count / 64 + 1);
    for (const int64_t row : input) {
      if (static_cast<uint64_t>(row) >= row_count) continue;
      uint64_t& word = seen[static_cast<size_t>(row) / 64];
      append(row, !(word >> row % 64 & 1));
      word |= uint64_t{1} << row % 64;
    }
    result.resize(count);
    return result;
  }
  for (const int64_t row : input) append(row, static_cast<uint64_t>(row) < row_count);
  result.resize(count);
  std::ranges::sort(result);
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

std::vector<uint32_t> list_allowed_rows(const uint8_t* mask, size_t row_count) {
  const PositionMap identity{row_count, {}, mask};
  std::vector<uint32_t> result;
  for (size_t block = 0; block * kBlockRows < row_count; ++block) {
    uint64_t words[kBlockRows / 8], has_allowed_row = (block + 1) * kBlockRows > row_count;
    if (!has_allowed_row) {
      std::memcpy(words, mask + block * kBlockRows, kBlockRows);
      for (const uint64_t word : words) has_allowed_row |= word;
    }
    if (!has_allowed_row) continue;
    uint32_t listed[kBlockRows];
    result.insert(result.end(), listed,
                  listed + list_positions(identity.apply_mask(block, ~0ull), block, listed));
  }
  return result;
}

size_t estimate_allowed_count(const uint8_t* mask, size_t row_count) {
  // Counts a sample. The stride is prime, so that a periodic mask does not bias the estimate.
  const size_t stride = row_count < 4096        ? 1
                        : row_count < (1 << 16) ? 17
                        : row_count < (1 << 20) ? 131
                                                : 1031;
  size_t count = 0;
  for (size_t row = 0; row < row_count; row += stride) count += mask[row] != 0;
  return count * stride;
}

}  // namespace exactknn
