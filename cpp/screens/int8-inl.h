// The int8 screen, which reads both planes of the codes. It is the usual screen for a batch.
#pragma once

#include "screens/coded-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// How a tile gets whole bytes: it merges the two planes, or merges them and caches the bytes in
// `panel`, or reads the bytes that an earlier tile of the block cached.
enum class PlaneMerge { kRepeat, kCache, kUseCached };

template <PlaneMerge kMerge>
struct Int8Sums {
  CodeBlock planes;
  uint32_t* panel;
  BlockPrefetcher& prefetcher;

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t row_offset,
                           TileSums<F32, kQueries>& out) {
    const size_t octet_count = ceil_div(queries.dim, 8);
    const CodeBlock source = planes;
    uint32_t* bytes = panel + 2 * octet_count * row_offset;
    BlockPrefetcher local_prefetcher = prefetcher;
    TileSums<I32, kQueries> sums;
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      const int32_t zero_offset = kCodeZero * queries.terms[q]->code_sum;
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v) sums[q][v] = splat<I32>(-zero_offset);
    }
    for (size_t octet = 0; octet < octet_count; ++octet) {
      local_prefetcher.prefetch_step<true, 4, kQueries>();
      U32 codes[kTileVectors][kDotWords];
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half, bytes += kTileRows) {
#pragma GCC unroll 8
        for (size_t v = 0; v < kTileVectors; ++v) {
          U32& code = codes[v][half % kDotWords];
          if constexpr (kMerge != PlaneMerge::kUseCached) {
            const size_t word = octet * kBlockRows + row_offset + v * kLanes;
            code = nibble::decode_bytes(load<U32>(source.coarse + word),
                                        load<U32>(source.fine + word), half);
            if constexpr (kCodeZero == 0) code ^= 0x80808080u;
            if constexpr (kMerge == PlaneMerge::kCache) store(bytes + v * kLanes, code);
          } else {
            code = load<U32>(bytes + v * kLanes);
          }
        }
        if ((half + 1) % kDotWords) continue;
        accumulate_products(sums, codes, queries, 2 * octet + half + 1 - kDotWords);
        asm volatile("" ::: "memory");  // Holding both halves at once would spill the sums.
      }
    }
    prefetcher.coarse = local_prefetcher.coarse, prefetcher.fine = local_prefetcher.fine;
    convert_sums(sums, out);
  }
};

template <class Bounds>
EXACTKNN_INLINE void screen_int8_tiles(const CodedQueries& coded_queries, const uint16_t* queries,
                                       size_t count, CodeBlock block, BlockPrefetcher prefetcher,
                                       uint32_t* panel, Bounds& bounds) {
  const CodeBlock planes = nibble::skip_header(block);
  // With AVX-512 a merge is one instruction, so up to three tiles are faster repeating it than
  // caching it.
  size_t first_remaining = 0;
  if (count > (kLanes == 16 ? 3 : 1) * kTileQueries) {
    // The caching tile is smaller, which leaves registers for the merge.
    constexpr size_t kCachingQueries = 4;
    Int8Sums<PlaneMerge::kCache> caching_sums{planes, panel, prefetcher};
    Int8Sums<PlaneMerge::kUseCached> cached_sums{planes, panel, prefetcher};
    screen_tile<kCachingQueries>(coded_queries, queries, 0, caching_sums, bounds);
    for (first_remaining = kCachingQueries; first_remaining + kTileQueries <= count;
         first_remaining += kTileQueries) {
      screen_tile<kTileQueries>(coded_queries, queries, first_remaining, cached_sums, bounds);
    }
  }
  Int8Sums<PlaneMerge::kRepeat> sums{planes, panel, prefetcher};
  screen_tiles(coded_queries, queries, first_remaining, count, sums, bounds);
}

class Int8Screen final : public CodedScreen<Int8Screen> {
  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Int8Screen(setup));
  }

 public:
  static constexpr ScreenDescriptor kDescriptor{.id = ScreenId::kInt8,
                                                .family = kProductScreens,
                                                .quantizer = &nibble::kQuantizer,
                                                .create = create,
                                                .query_value_bytes = 1,
                                                .tile_queries = kTileQueries};

  explicit Int8Screen(const ScreenSetup& setup) : CodedScreen(setup, 8, kMaxQueryCode) {}

  void screen_block(const BlockTask& task, CodeBlock codes, CodeBlock next,
                    const FullRowBounds& bounds) {
    const BlockPrefetcher prefetcher(next, task.count, ceil_div(task.count, kTileQueries),
                                     single_pass_hint_);
    screen_int8_tiles(queries_, task.queries, task.count, codes, prefetcher, panel_, bounds);
  }
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
