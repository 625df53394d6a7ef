// The interface between a quantizer and the code that stores and schedules its output.
//
// A quantizer is one -inl.h header, listed in codes/quantizers-inl.h. It owns the format of its
// codes, their encoder and the decoding of their error bounds. Only the screens that name it read
// its codes.
#pragma once

#include <string_view>

#include "codes/centering.h"

namespace exactknn {

// The codes of kBlockRows rows, in two planes that are stored apart, so that a screen can read the
// coarse one alone. The fine one may be empty.
//
// Word w of a plane belongs to row w % kBlockRows and depends on no other row, so a layout can move
// a row's codes to another block. The coarse plane starts with one float32 for each row. The
// encoder writes the row's bias there, and a layout replaces it with a residual norm. The quantizer
// defines everything else.
struct CodeBlock {
  uint32_t* coarse;
  uint32_t* fine;
};

// The sizes of the planes of one block, in 32-bit words.
struct PlaneSizes {
  size_t coarse_words, fine_words;
};

struct Quantizer {
  // Identifies the format, which is the same on every instruction set. Saved codes carry it, so a
  // change of format needs a new name, or a new kSerializationVersion (layout/serialization.h).
  std::string_view name;
  ScreenFamily family;  // The screens that read it.
  PlaneSizes (*get_plane_sizes)(size_t dim);
  // Centers and encodes up to kBlockRows rows. Returns whether any of them is invalid.
  bool (*encode)(const Vectors& items, const Centering& centering, RowList rows, CodeBlock out,
                 float* scratch);

  size_t get_block_bytes(size_t dim) const {
    const PlaneSizes sizes = get_plane_sizes(dim);
    return sizeof(uint32_t) * (sizes.coarse_words + sizes.fine_words);
  }
};

// The first registered quantizer whose screens support `metric`. If there is none, it returns the
// first, and the caller must not encode with it.
inline const Quantizer& select_quantizer(const Kernels& kernels, const Metric& metric) {
  for (const Quantizer& quantizer : kernels.quantizers) {
    if (metric.supports(quantizer.family)) return quantizer;
  }
  return kernels.quantizers[0];
}

}  // namespace exactknn
