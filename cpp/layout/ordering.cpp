#include "layout/ordering.h"

#include <bit>

namespace exactknn {
namespace {

constexpr size_t kMaxProjectionDim = 64;
// One thread orders a range up to this size completely, without polling.
constexpr size_t kTaskRows = size_t{1} << 13;

// A sort key: the coordinate along the split direction in the high bits, and the row in the low
// bits, so that keys are unique.
using Entry = uint64_t;

uint32_t get_row(Entry entry) { return static_cast<uint32_t>(entry); }

Entry make_entry(float coordinate, uint32_t row) {
  const auto bits = std::bit_cast<uint32_t>(coordinate);
  return Entry{bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 1u << 31)} << 32 |
         row;
}

Entry select_median(Entry a, Entry b, Entry c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// Moves the `count` smallest entries to the front. This quickselect partitions without branches,
// where std::nth_element would mispredict one for every second entry.
void partition_smallest(std::span<Entry> entries, size_t count) {
  for (int rounds = 0; entries.size() > 8; ++rounds) {
    if (rounds > 48) return std::ranges::nth_element(entries, entries.begin() + count), void();
    const auto sample_entry = [&](size_t index) {
      return entries[(2 * index + 1) * entries.size() / 18];
    };
    const auto sample_median = [&](size_t i) {
      return select_median(sample_entry(3 * i), sample_entry(3 * i + 1), sample_entry(3 * i + 2));
    };
    const Entry pivot = select_median(sample_median(0), sample_median(1), sample_median(2));
    size_t less_count = 0;
    for (Entry& entry : entries) {
      const Entry value = entry;
      entry = entries[less_count], entries[less_count] = value;
      less_count += value < pivot;
    }
    if (less_count == count) return;
    entries = less_count > count ? entries.first(less_count) : entries.subspan(less_count);
    count -= less_count > count ? 0 : less_count;
  }
  std::ranges::sort(entries);
}

class RowSplitter {
 public:
  RowSplitter(const ExecutionContext& context, const Axes& axes, FloatMatrix projections)
      : context_(context),
        dim_(axes.projection_dim),
        is_rotated_(axes.is_rotated()),
        projections_(projections) {}

  // Splits `entries` in two along the direction of largest spread. Returns the first part's size.
  size_t split(std::span<Entry> entries) const {
    float direction[kMaxProjectionDim] = {};
    const size_t widest = find_widest_dimension(entries);
    direction[widest] = 1;
    if (is_rotated_) find_leading_axis(entries, direction);
    for (size_t i = 0; i < entries.size(); ++i) {
      const float* next_row = projection(entries[std::min(i + 12, entries.size() - 1)]);
      for (size_t j = 0; j < dim_; j += 16) __builtin_prefetch(next_row + j);
      const float* values = projection(entries[i]);
      entries[i] = make_entry(is_rotated_ ? compute_dot(values, direction) : values[widest],
                              get_row(entries[i]));
      if (i % (1 << 18) == (1 << 18) - 1) context_.progress.poll();
    }
    const size_t half = std::bit_floor(ceil_div(entries.size(), kBlockRows) - 1) * kBlockRows;
    partition_smallest(entries, half);
    return half;
  }

  void split_into_blocks(std::span<Entry> entries) const {
    if (entries.size() <= kBlockRows) return;
    const size_t half = split(entries);
    split_into_blocks(entries.first(half));
    split_into_blocks(entries.subspan(half));
  }

 private:
  const float* projection(Entry entry) const { return projections_[get_row(entry)]; }

  // The dimension of a rotated projection is a multiple of 16.
  float compute_dot(const float* a, const float* b) const {
    float sums[16] = {};
    for (size_t j = 0; j < dim_; j += 16) {
      for (size_t i = 0; i < 16; ++i) sums[i] += a[j + i] * b[j + i];
    }
    for (size_t i = 0; i < 8; ++i) sums[i] += sums[i + 8];
    for (size_t i = 0; i < 4; ++i) sums[i] += sums[i + 4];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }

  size_t find_widest_dimension(std::span<const Entry> entries) const {
    float minima[kMaxProjectionDim], maxima[kMaxProjectionDim];
    std::copy_n(projection(entries[0]), dim_, minima);
    std::copy_n(minima, dim_, maxima);
    const size_t step = entries.size() / (entries.size() > 4096 ? 256 : 32);
    for (size_t i = 0; i < entries.size(); i += step) {
      const float* values = projection(entries[i]);
      for (size_t j = 0; j < dim_; ++j)
        minima[j] = std::min(minima[j], values[j]), maxima[j] = std::max(maxima[j], values[j]);
    }
    for (size_t j = 0; j < dim_; ++j) maxima[j] -= minima[j];
    return static_cast<size_t>(std::max_element(maxima, maxima + dim_) - maxima);
  }

  // Refines `direction` towards the first principal axis, by power iteration on a sample.
  void find_leading_axis(std::span<const Entry> entries, float* __restrict direction) const {
    constexpr size_t kDirectionRows = 512;
    constexpr int kRounds = 4;
    const size_t step = ceil_div(entries.size(), kDirectionRows),
                 count = ceil_div(entries.size(), step);
    float mean[kMaxProjectionDim] = {};
    for (size_t i = 0; i < entries.size(); i += step) {
      const float* values = projection(entries[i]);
      for (size_t j = 0; j < dim_; ++j) mean[j] += values[j] / static_cast<float>(count);
    }
    for (int round = 0; round < kRounds; ++round) {
      float next[kMaxProjectionDim] = {}, max_magnitude = 0;
      const float mean_component = compute_dot(mean, direction);
      for (size_t i = 0; i < entries.size(); i += step) {
        const float* values = projection(entries[i]);
        const float axis_component = compute_dot(values, direction) - mean_component;
        for (size_t j = 0; j < dim_; ++j) next[j] += axis_component * (values[j] - mean[j]);
      }
      for (size_t j = 0; j < dim_; ++j) max_magnitude = std::max(max_magnitude, std::abs(next[j]));
      if (!(max_magnitude > 0x1p-100f)) return;
      for (size_t j = 0; j < dim_; ++j) direction[j] = next[j] / max_magnitude;
    }
  }

  const ExecutionContext& context_;
  const size_t dim_;
  const bool is_rotated_;
  const FloatMatrix projections_;
};

}  // namespace

void order_rows(const ExecutionContext& context, const Axes& axes, FloatMatrix projections,
                std::span<uint32_t> rows) {
  const Buffer<Entry> entries(rows.size());
  std::ranges::copy(rows, entries.data());
  const RowSplitter splitter(context, axes, projections);
  for (std::vector<std::span<Entry>> ranges{{entries.data(), rows.size()}}; !ranges.empty();) {
    std::vector<std::span<Entry>> halves(2 * ranges.size());
    context.parallel_for(ranges.size(), [&](size_t i) {
      if (ranges[i].size() <= kTaskRows) return splitter.split_into_blocks(ranges[i]);
      const size_t half = splitter.split(ranges[i]);
      halves[2 * i] = ranges[i].first(half), halves[2 * i + 1] = ranges[i].subspan(half);
    });
    std::erase_if(halves, [](std::span<Entry> half) { return half.empty(); });
    ranges.swap(halves);
  }
  std::transform(entries.data(), entries.data() + rows.size(), rows.begin(), get_row);
}

}  // namespace exactknn
