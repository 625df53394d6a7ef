// The storage behind Codes.
#pragma once

#include <atomic>

#include "codes/quantizer.h"
#include "exactknn/codes.h"

namespace exactknn {

// The memory budget for the derived data of one row: 45% of the row's size in float32.
constexpr size_t get_max_derived_bytes(size_t dim) { return 45 * dim * sizeof(float) / 100; }

// The number of blocks of plain codes for `capacity` rows. It is 0 if the metric does not support
// them, or if they would exceed that budget.
inline size_t count_code_blocks(const Quantizer& quantizer, const Metric& metric, size_t dim,
                                size_t capacity) {
  const bool stores_codes =
      metric.supports(quantizer.family) &&
      quantizer.get_block_bytes(dim) <= kBlockRows * get_max_derived_bytes(dim);
  return stores_codes ? capacity / kBlockRows : 0;
}

// The codes of the blocks [first, end), stored as all coarse planes and then all fine planes.
class CodeBlocks {
 public:
  // Uses `memory` if it is not null, and otherwise allocates. The contents are uninitialized.
  CodeBlocks(const Quantizer& quantizer, size_t first, size_t end, size_t dim,
             char* memory = nullptr)
      : quantizer_(&quantizer),
        first_(first),
        end_(end),
        dim_(dim),
        plane_sizes_(quantizer.get_plane_sizes(dim)),
        owned_memory_(memory ? AlignedBytes()
                             : AlignedBytes((end - first) * quantizer.get_block_bytes(dim))),
        coarse_(reinterpret_cast<uint32_t*>(memory ? memory : owned_memory_.data())),
        fine_(coarse_ + (end - first) * plane_sizes_.coarse_words) {}

  // Uses the planes that start at `planes`, which need not be adjacent.
  CodeBlocks(const Quantizer& quantizer, size_t first, size_t end, size_t dim, CodeBlock planes)
      : CodeBlocks(quantizer, first, first, dim) {
    end_ = end, coarse_ = planes.coarse, fine_ = planes.fine;
  }

  const Quantizer& quantizer() const { return *quantizer_; }
  bool has_format_of(const Quantizer& other) const { return quantizer_->name == other.name; }
  size_t first() const { return first_; }
  size_t end() const { return end_; }
  size_t dim() const { return dim_; }
  bool contains(size_t block) const { return first_ <= block && block < end_; }

  CodeBlock operator[](size_t block) const {
    return {&coarse_[(block - first_) * plane_sizes_.coarse_words],
            &fine_[(block - first_) * plane_sizes_.fine_words]};
  }

 private:
  const Quantizer* quantizer_;
  size_t first_, end_, dim_;
  PlaneSizes plane_sizes_;
  AlignedBytes owned_memory_;
  uint32_t *coarse_, *fine_;
};

// Only full blocks are encoded, each exactly once, so adding rows never writes to memory that a
// search is reading. A search reads the rows of the last, partial block from their vectors.
struct Codes::Contents {
  const Kernels& kernels;
  const Centering centering;
  const Format format;
  const size_t capacity;
  const CodeBlocks blocks;  // Empty if unsupported, or above get_max_derived_bytes.
  std::atomic<size_t> stored_rows;
  // If not null, it owns the memory of `blocks`, which is deserialized and read-only.
  const std::shared_ptr<const void> blocks_owner = {};
};

// Throws std::invalid_argument unless 1 <= dim <= kMaxDim.
inline void validate_dim(size_t dim) {
  if (dim == 0 || dim > kMaxDim) throw_error("dim (", dim, ") must be from 1 to ", kMaxDim);
}

}  // namespace exactknn
