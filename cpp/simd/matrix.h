// The matrix types of the multiplication kernel in multiply-inl.h.
#pragma once

#include "simd/kernels.h"

namespace exactknn {

// The right operand of a multiplication. It is stored in panels of kWidth columns, so that the
// kernel reads each panel sequentially.
class PanelMatrix {
 public:
  static constexpr size_t kWidth = 64;
  // Products are summed in segments of this length, which shortens the chain of rounding errors.
  static constexpr size_t kSegmentLength = 64;

  // Creates a zero matrix, in `scratch` if that is not null.
  PanelMatrix(size_t rows, size_t columns, Scratch* scratch = nullptr)
      : rows_(rows),
        columns_(columns),
        owned_memory_(scratch ? AlignedBytes() : AlignedBytes(bytes())),
        values_(reinterpret_cast<float*>(scratch ? scratch->allocate<char>(bytes())
                                                 : owned_memory_.data())) {
    std::memset(values_, 0, bytes());
  }

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  size_t bytes() const { return rows_ * round_up(columns_, kWidth) * sizeof(float); }
  float& at(size_t row, size_t column) const {
    return values_[(column / kWidth * rows_ + row) * kWidth + column % kWidth];
  }

 private:
  size_t rows_, columns_;
  AlignedBytes owned_memory_;
  float* values_;
};

// A non-owning view of `count` rows of floats.
struct FloatMatrix {
  float* values;
  size_t count, stride;

  float* operator[](size_t row) const { return values + row * stride; }
  FloatMatrix slice(size_t first, size_t max_count) const {
    return {(*this)[first], std::min(max_count, count - first), stride};
  }
};

}  // namespace exactknn
