// The int7 screen, for CPUs that have as many separate vector adders as multipliers.
//
// Winograd's identity computes two products with one multiplication and two additions:
//
//     a x + b y = (a + y)(b + x) - a b - x y
//
// The sum of a b is computed once for each row, and that of x y once for each query. The additions
// must not overflow a byte, so both sides use 7 bits, which doubles the width of the bounds.
// Pairing three of every four row vectors keeps the adders and multipliers equally busy. It is
// profitable for large batches with a small k, where the products are nearly all of the work.
#pragma once

#include "screens/coded-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

#if defined(EXACTKNN_TARGET_HAS_INT7)

inline constexpr size_t kPairedVectors = 3 * kTileVectors / 4;
inline constexpr size_t kPairedQueries = (kRegisters - 2 * kTileVectors - 4) / kTileVectors;

EXACTKNN_INLINE U32 add_bytes(U32 a, U32 b) {
  using U8 = uint8_t __attribute__((vector_size(4 * kLanes)));
  return U32(U8(a) + U8(b));
}

// The top 7 bits of a code, minus 64, are a value v that decodes to 2 v + 1/2. `panel` holds each
// value as the unsigned byte v + 128, except that the b of a pair is stored as a signed byte.
struct Int7Sums {
  uint32_t* panel;
  const int32_t* pair_sums;  // The sum of x y for each query.
  BlockPrefetcher prefetcher;
  I32 row_sums[kTileVectors] = {};

  EXACTKNN_INLINE void unpack(CodeBlock planes, size_t octet_count) {
    I32 sums[kTileVectors] = {};
    for (size_t octet = 0; octet < octet_count; ++octet) {
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) {
        const size_t word = octet * kBlockRows + v * kLanes;
        const U32 coarse = load<U32>(planes.coarse + word), fine = load<U32>(planes.fine + word);
        const U32 a = (nibble::decode_bytes(coarse, fine, 0) >> 1 & 0x7f7f7f7fu) + 0x40404040u;
        U32 b = (nibble::decode_bytes(coarse, fine, 1) >> 1 & 0x7f7f7f7fu) + 0x40404040u;
        if (v < kPairedVectors) {
          b ^= 0x80808080u;
          sums[v] = dot_bytes(sums[v], &a, &b);
        }
        store(panel + word + octet * kBlockRows, a);
        store(panel + word + (octet + 1) * kBlockRows, b);
      }
    }
    for (size_t v = 0; v < kTileVectors; ++v) row_sums[v] = sums[v];
  }

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t,
                           TileSums<F32, kQueries>& out) {
    const size_t octet_count = ceil_div(queries.dim, 8);
    const uint32_t* bytes = panel;
    BlockPrefetcher local_prefetcher = prefetcher;
    TileSums<I32, kQueries> sums;  // In units of twice the row's scale.
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      const QueryTerms& query = *queries.terms[q];
      // compute_rounding_margin covers this rounding.
      const int32_t half_step_offset = (query.code_sum + 2) >> 2;
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) {
        sums[q][v] = v < kPairedVectors
                         ? half_step_offset - pair_sums[queries.indices[q]] - row_sums[v]
                         : splat<I32>(half_step_offset - 128 * query.code_sum);
      }
    }
    for (size_t octet = 0; octet < octet_count; ++octet, bytes += 2 * kBlockRows) {
      local_prefetcher.prefetch_step<true, 1, kPairedQueries>();
      U32 a[kTileVectors], b[kTileVectors];
      load_vectors(a, bytes);
      load_vectors(b, bytes + kBlockRows);
#pragma GCC unroll 8
      for (size_t q = 0; q < kQueries; ++q) {
        const U32 x = splat<U32>(load<uint32_t>(queries.codes[q] + 2 * octet));
        const U32 y = splat<U32>(load<uint32_t>(queries.codes[q] + 2 * octet + 1));
#pragma GCC unroll 8
        for (size_t v = 0; v < kTileVectors; ++v) {
          if (v < kPairedVectors) {
            const U32 left = add_bytes(a[v], y), right = add_bytes(b[v], x);
            sums[q][v] = dot_bytes(sums[q][v], &left, &right);
          } else {
            sums[q][v] = dot_bytes(dot_bytes(sums[q][v], a + v, &x), b + v, &y);
          }
        }
      }
    }
    prefetcher.coarse = local_prefetcher.coarse, prefetcher.fine = local_prefetcher.fine;
    convert_sums(sums, out);
  }
};

class Int7Screen final : public CodedScreen<Int7Screen> {
  static_assert(kTileRows == kBlockRows && kCodeZero == 128 && kMaxQueryCode == 127);

  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Int7Screen(setup));
  }

  // The sums are rounded by up to one unit of the row's scale. A row's error term is at least one
  // step of its 6-bit field, so adding this to the norm of the query's code covers that rounding.
  static double compute_rounding_margin(size_t dim) {
    return 1 / (2.0 * nibble::NormSteps(dim).int8);
  }

 public:
  static constexpr ScreenDescriptor kDescriptor{.id = ScreenId::kInt7,
                                                .family = kProductScreens,
                                                .quantizer = &nibble::kQuantizer,
                                                .create = create,
                                                .query_value_bytes = 1,
                                                .tile_queries = kPairedQueries};

  explicit Int7Screen(const ScreenSetup& setup)
      : CodedScreen(setup, 7, 63, compute_rounding_margin(setup.context.items.vectors.dim)),
        pair_sums_(setup.scratch.allocate_filled<int32_t>(setup.batch.count, 0)) {
    for (size_t q = 0; q < setup.batch.count; ++q) {
      const int8_t* bytes = reinterpret_cast<const int8_t*>(get_query_code(q));
      int32_t sum = 0;
      for (size_t j = 0; j < dim_; j += 8) {
        // y is added to an item byte that has an offset of 128.
        for (size_t i = j; i < j + 4; ++i) sum += bytes[i] * (bytes[i + 4] + 128);
      }
      pair_sums_[q] = sum;
    }
  }

  void screen_block(const BlockTask& task, CodeBlock codes, CodeBlock next,
                    const FullRowBounds& bounds) {
    const size_t tile_count = std::max<size_t>(4, ceil_div(task.count, kPairedQueries));
    Int7Sums sums{panel_, pair_sums_, {next, task.count, tile_count, single_pass_hint_}};
    sums.unpack(nibble::skip_header(codes), ceil_div(dim_, 8));
    screen_tiles<kPairedQueries>(queries_, task.queries, 0, task.count, sums, bounds);
  }

 private:
  int32_t* const pair_sums_;
};

#endif

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
