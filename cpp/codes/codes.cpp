#include <atomic>
#include <numeric>

#include "codes/blocks.h"
#include "platform/float_mode.h"
#include "platform/pool.h"

namespace exactknn {
namespace {

// Less than this is stored before another worker has woken up.
constexpr size_t kBytesPerThread = size_t{1} << 18;

}  // namespace

Codes::Codes(const Vectors& sample, Measure measure, size_t capacity, const Kernels& kernels) {
  const size_t dim = sample.dim;
  validate_dim(dim);
  const DefaultFloatMode mode;
  const Metric& metric = get_metric(measure);
  const Quantizer& quantizer = select_quantizer(kernels, metric);
  const bool stores_codes =
      metric.supports(quantizer.family) &&
      quantizer.get_block_bytes(dim) <= kBlockRows * get_max_derived_bytes(dim);
  const size_t block_count = stores_codes ? capacity / kBlockRows : 0;
  contents_.reset(new Contents{kernels, Centering(sample, metric, kernels), sample.format, capacity,
                               CodeBlocks(quantizer, 0, block_count, dim), 0});
}

Codes::Codes(const Codes& other, size_t first_row) {
  const Contents& source = *other.contents_;
  const size_t end = source.blocks.end(), first = std::min(ceil_div(first_row, kBlockRows), end);
  contents_.reset(new Contents{
      source.kernels, source.centering, source.format, source.capacity,
      CodeBlocks(source.blocks.quantizer(), first, end, source.centering.dim), first_row});
}

Codes::~Codes() = default;

size_t Codes::bytes(size_t row_count) const {
  const CodeBlocks& blocks = contents_->blocks;
  const size_t end = std::clamp(row_count / kBlockRows, blocks.first(), blocks.end());
  return (end - blocks.first()) * blocks.quantizer().get_block_bytes(blocks.dim());
}

bool Codes::store(const Vectors& source, void* matrix, size_t start, int threads) {
  Contents& codes = *contents_;
  const size_t end = start + source.rows, row_bytes = source.row_bytes();
  if (source.dim != codes.centering.dim) {
    throw_error("source.dim (", source.dim, ") differs from codes.dim (", codes.centering.dim, ")");
  }
  if (source.format != codes.format) {
    throw_error("source.format (", get_name(source.format), ") differs from codes.format (",
                get_name(codes.format), ")");
  }
  if (end > codes.capacity) {
    throw_error("start + source.rows (", end, ") exceeds codes.capacity (", codes.capacity, ")");
  }
  if (const size_t stored_rows = codes.stored_rows; start > stored_rows) {
    throw_error("start (", start, ") exceeds the number of stored rows (", stored_rows, ")");
  }
  const DefaultFloatMode mode;
  const Vectors stored{matrix, source.format, end, source.dim};
  const bool needs_copy = source.data != stored.row(start);
  const size_t first_block = start / kBlockRows,
               block_count = ceil_div(end, kBlockRows) - first_block;
  // One contiguous chunk for each thread, so that threads do not wait for each other's page faults.
  const size_t chunk_count = std::clamp<size_t>(source.rows * row_bytes / kBytesPerThread, 1,
                                                static_cast<size_t>(std::max(threads, 1)));
  std::atomic<bool> has_invalid_row = false;
  const auto store_chunk = [&](size_t chunk) {
    const Buffer<float> scratch(count_scratch_floats(source.dim));
    for (size_t i = block_count * chunk / chunk_count; i < block_count * (chunk + 1) / chunk_count;
         ++i) {
      const size_t block_start = (first_block + i) * kBlockRows;
      const size_t begin = std::max(block_start, start),
                   block_end = std::min(block_start + kBlockRows, end);
      const bool is_full_block =
          codes.blocks.contains(first_block + i) && block_end - block_start == kBlockRows;
      // Encoding from `source` prefetches it, which also leaves it cached for the copy.
      const auto encode = [&](const Vectors& vectors, size_t first) {
        uint32_t rows[kBlockRows + kMaxLanes];
        std::iota(std::begin(rows), std::end(rows), static_cast<uint32_t>(first));
        const RowList list{rows, kBlockRows, std::min(std::size(rows), vectors.rows - first), true};
        const CodeBlock block = codes.blocks[first_block + i];
        if (codes.blocks.quantizer().encode(vectors, codes.centering, list, block, scratch.data()))
          has_invalid_row = true;
      };
      if (is_full_block && begin == block_start) encode(source, begin - start);
      if (needs_copy) {
        std::memcpy(static_cast<char*>(matrix) + begin * row_bytes, source.row(begin - start),
                    (block_end - begin) * row_bytes);
      }
      if (is_full_block && begin != block_start) encode(stored, block_start);
      for (size_t row = begin; !is_full_block && row < block_end; ++row) {
        if (is_invalid(codes.kernels.validate_row(stored, row))) has_invalid_row = true;
      }
    }
  };
  parallel_for(chunk_count, threads, [] {}, store_chunk);
  codes.stored_rows = end;
  return has_invalid_row;
}

}  // namespace exactknn
