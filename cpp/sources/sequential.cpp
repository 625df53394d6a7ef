// The row source that scans every block, in contiguous chunks.
//
// On sorted input, a scan in stored order could prune nothing, because every row would exceed the
// threshold so far. So the last and first chunks come first, since one of them holds the best rows
// of sorted input, and the others follow in a scattered order.
#include <numeric>

#include "sources/sources.h"

namespace exactknn {
namespace {

class SequentialSource : public RowSource {
 public:
  explicit SequentialSource(const SourceSetup& setup)
      : setup_(setup),
        first_block_(setup.first / kBlockRows),
        end_block_(ceil_div(setup.end, kBlockRows)),
        chunk_count_(ceil_div(end_block_ - first_block_, setup.chunk_blocks)),
        interior_count_(std::max<size_t>(chunk_count_, 3) - 2),
        stride_(find_coprime(interior_count_ * 5 / 8, interior_count_)),
        is_backward_(interior_count_ > 2 && is_backward_pass()) {}

  size_t chunk_count() const override { return chunk_count_; }

  void enumerate_chunk(size_t sequence_number, BlockConsumer& consumer) const override {
    const size_t step = is_backward_ ? chunk_count_ - 1 - sequence_number : sequence_number - 2;
    const size_t chunk = sequence_number == 0   ? chunk_count_ - 1
                         : sequence_number == 1 ? 0
                                                : 1 + step * stride_ % interior_count_;
    const size_t first = first_block_ + chunk * setup_.chunk_blocks;
    for (size_t block = first; block < std::min(first + setup_.chunk_blocks, end_block_); ++block) {
      consumer.add_block(block, make_range_mask(block, setup_.first, setup_.end));
    }
  }

 protected:
  const SourceSetup setup_;

 private:
  static size_t find_coprime(size_t min_value, size_t other) {
    while (std::gcd(min_value, other) > 1) ++min_value;
    return min_value;
  }

  const size_t first_block_, end_block_, chunk_count_, interior_count_, stride_;
  const bool is_backward_;
};

class NanScoreSource final : public SequentialSource {
 public:
  using SequentialSource::SequentialSource;

  void enumerate_chunk(size_t sequence_number, BlockConsumer& consumer) const override {
    const std::span thresholds(consumer.thresholds(), setup_.batch.count);
    if (!setup_.can_skip_blocks || std::ranges::min(thresholds) == -kInfinity)
      SequentialSource::enumerate_chunk(sequence_number, consumer);
  }
};

}  // namespace

bool is_backward_pass() {
  static std::atomic<unsigned> passes;
  return passes.fetch_add(1, std::memory_order_relaxed) % 2;
}

std::unique_ptr<RowSource> create_sequential_source(const SourceSetup& setup) {
  return std::make_unique<SequentialSource>(setup);
}

std::unique_ptr<RowSource> create_nan_score_source(const SourceSetup& setup) {
  return std::make_unique<NanScoreSource>(setup);
}

}  // namespace exactknn
