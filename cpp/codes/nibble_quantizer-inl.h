// A scalar quantizer with one byte for each dimension, and one scale for each row. The byte is
// split into two nibble planes, so that the int4 screen reads only the coarse one.
//
// A centered row y decodes to scale * (byte - 128), or from its high nibbles alone to
// scale * (16 * nibble - 120). An octet p is the dimensions 8p to 8p + 7, and one 32-bit word holds
// one nibble of each of them for one row:
//
//     coarse:  64 biases | 64 bound words | 64 words for p = 0 | 64 words for p = 1 | ...
//     fine:                                 64 words for p = 0 | 64 words for p = 1 | ...
//
//     nibble, from the top:   7  6  5  4  3  2  1  0
//     coarse, dimension 8p +  3  7  2  6  1  5  0  4
//     fine, dimension 8p +    4  3  7  2  6  1  5  0
//
// So one bitwise select merges the bytes of dimensions 0 to 3, and a select and a rotation those of
// dimensions 4 to 7. A row's bound word holds:
//
//     bits 31..18  the scale, as the top bits of a float32; +-inf if the row cannot be bounded
//     bits 17..12  the norm of the int4 quantization error
//     bits 11..6   the norm of the int8 quantization error, or half that of int7 if that is larger
//     bits  5..0   the norm of y
//
// Each norm is rounded up to a 6-bit count of steps. A single query is limited by memory bandwidth,
// and five floats for each row would add a third to the bytes that it reads at 128 dimensions.
#pragma once

#include "codes/pack-inl.h"
#include "codes/quantizer.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

namespace nibble {

inline constexpr size_t kHeaderWords = 2 * kBlockRows;  // The biases and the bound words.

constexpr PlaneSizes get_plane_sizes(size_t dim) {
  const size_t nibble_words = ceil_div(dim, 8) * kBlockRows;
  return {kHeaderWords + nibble_words, nibble_words};
}

// Both planes of `block`, starting at their first nibbles.
EXACTKNN_INLINE CodeBlock skip_header(CodeBlock block) {
  return {block.coarse + kHeaderWords, block.fine};
}

EXACTKNN_INLINE const uint32_t* get_bound_words(CodeBlock block) {
  return block.coarse + kBlockRows;
}

inline constexpr uint32_t kScaleMask = 0xfffc0000;

inline constexpr uint32_t kMaxSteps = 63;

// The step size of each 6-bit norm, in units of the row's scale. kMaxSteps steps cover the largest
// possible value of that norm.
struct NormSteps {
  float int4, int8, norm;

  explicit NormSteps(size_t dim) {
    const float sqrt_dim_per_step = std::sqrt(static_cast<float>(round_up(dim, 8))) / kMaxSteps;
    int4 = 8.5f * sqrt_dim_per_step, int8 = 0.5f * sqrt_dim_per_step,
    norm = 130 * sqrt_dim_per_step;
  }
};

// Returns n such that (n + 1) * step exceeds `norm`, by a margin that covers its rounding error.
EXACTKNN_INLINE U32 count_steps(F32 norm, float step) {
  return U32(__builtin_convertvector(norm * ((1 + 0x1p-7f) / step) + 0x1p-6f, I32));
}

inline bool encode(const Vectors& items, const Centering& centering, RowList list, CodeBlock out,
                   float* scratch) {
  const size_t dim = items.dim;
  const NormSteps steps(dim);
  float* values = scratch + kMaxLanes * pad_dim(dim);
  bool has_invalid_row = false;
  for (size_t first = 0; first < kBlockRows; first += kLanes) {
    const RowStrip strip = pack_strip(items, centering, list, first, values, kLanes, scratch);
    const F32 min_scale = vector_max(strip.max_magnitude, splat<F32>(0x1p-30f)) * (1 / 127.25f);
    // Rounds the scale up to a float32 that has only the bits of kScaleMask.
    const U32 scale = (U32(min_scale) + ~kScaleMask) & kScaleMask;
    const F32 inverse_scale = 1 / F32(scale);
    F32 error8[2] = {}, error7[2] = {}, error4[2] = {};
    for (size_t octet = 0; octet < ceil_div(dim, 8); ++octet) {
      U32 bytes[2] = {};
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) {
        // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
        constexpr float kRoundingConstant = 0x1.8p23f + 128;
        const F32 scaled = load<F32>(values + (8 * octet + i) * kLanes) * inverse_scale;
        const F32 rounded = scaled + kRoundingConstant;
        const F32 residual8 = scaled - (rounded - kRoundingConstant);
        const F32 residual7 = scaled - (F32(U32(rounded) | 1u) - kRoundingConstant) + 0.5f;
        const F32 residual4 = scaled - (F32((U32(rounded) & ~15u) | 8u) - kRoundingConstant);
        error8[i % 2] = multiply_add(residual8, residual8, error8[i % 2]);
        error7[i % 2] = multiply_add(residual7, residual7, error7[i % 2]);
        error4[i % 2] = multiply_add(residual4, residual4, error4[i % 2]);
        bytes[i / 4] |= (U32(rounded) & 255u) << (8 * (i % 4));
      }
      const size_t word = octet * kBlockRows + first;
      const U32 rotated = bytes[1] >> 4 | bytes[1] << 28;
      store(out.coarse + kHeaderWords + word, merge_nibbles(bytes[0], rotated));
      store(out.fine + word, merge_nibbles(rotated, bytes[0]));
    }
    // A padding dimension has an int4 error of 8, but it is multiplied by a zero of the query.
    const auto padding = static_cast<float>(64 * (round_up(dim, 8) - dim));
    const F32 squared_error4 = (error4[0] + error4[1]) * (1 + 0x1p-16f) - padding;
    const F32 squared_error8 = vector_max(error8[0] + error8[1], 0.25f * (error7[0] + error7[1]));
    const U32 steps4 = count_steps(vector_sqrt(squared_error4), steps.int4);
    const U32 steps8 = count_steps(vector_sqrt(squared_error8), steps.int8);
    const U32 norm_steps = count_steps(strip.norm(dim) * inverse_scale, steps.norm);
    // A count above kMaxSteps would wrap in its 6 bits, so its row is marked as unboundable.
    const U32 word = (steps4 | steps8 | norm_steps) <= kMaxSteps
                         ? scale | steps4 << 12 | steps8 << 6 | norm_steps
                         : U32(splat<F32>(kInfinity32));
    store(out.coarse + first, strip.bias);
    store(out.coarse + kBlockRows + first,
          strip.infinite_error == 0 ? word : U32(strip.infinite_error));
    has_invalid_row |= strip.has_invalid_row;
  }
  return has_invalid_row;
}

// Merges one word of each plane into the bytes of half an octet: dimensions 0 to 3 if half = 0, and
// 4 to 7 if half = 1.
EXACTKNN_INLINE U32 decode_bytes(U32 coarse, U32 fine, size_t half) {
  if (half == 0) return merge_nibbles(coarse, fine);
  const U32 rotated = merge_nibbles(fine, coarse);
  return rotated << 4 | rotated >> 28;
}

// Decodes a block's header into RowTerms. A row's error term is the norm of its quantization error,
// plus norm_fraction times its own norm; see select_norm_fraction.
struct ErrorDecoder {
  unsigned error_shift;
  float error_step, norm_step, scale_multiplier;

  // `bits` is how many of the top bits of each byte the screen reads: 4, 7 or 8.
  ErrorDecoder(int bits, size_t dim, float norm_fraction) {
    const NormSteps steps(dim);
    error_shift = bits == 4 ? 12 : 6;
    scale_multiplier = bits == 7 ? 2 : 1;
    error_step = bits == 4 ? steps.int4 : scale_multiplier * steps.int8;
    norm_step = steps.norm * norm_fraction;
  }

  EXACTKNN_INLINE F32 decode_error(U32 word) const {
    const F32 quantization_steps = to_float((word >> error_shift & kMaxSteps) + 1);
    const F32 norm = to_float((word & kMaxSteps) + 1);
    return F32(word & kScaleMask) * (quantization_steps * error_step + norm * norm_step);
  }

  EXACTKNN_INLINE void decode_header(CodeBlock block, RowTerms& terms) const {
    const ErrorDecoder decoder = *this;
    for (size_t first = 0; first < kBlockRows; first += kLanes) {
      const U32 word = load<U32>(get_bound_words(block) + first);
      const F32 scale = vector_min(vector_abs(F32(word & kScaleMask)), splat<F32>(0x1p40f));
      store(terms.scale + first, scale * decoder.scale_multiplier);
      store(terms.bias + first, load<F32>(block.coarse + first));
      store(terms.error + first, decoder.decode_error(word));
    }
  }
};

inline constexpr Quantizer kQuantizer{"nibble", kProductScreens, get_plane_sizes, encode};

}  // namespace nibble

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
