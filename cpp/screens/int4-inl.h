// The int4 screen, which reads only the coarse plane of the codes. A batch of a few queries is
// limited by memory bandwidth, so this halves its time if the wider bounds leave few candidates.
#pragma once

#include "screens/coded-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

struct Int4Sums {
  static constexpr size_t kMaxQueries = 4;  // The most queries in one tile.

  const uint32_t* coarse;
  BlockPrefetcher prefetcher;

  Int4Sums(CodeBlock block, BlockPrefetcher block_prefetcher)
      : coarse(nibble::skip_header(block).coarse), prefetcher(block_prefetcher) {}

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t row_offset,
                           TileSums<F32, kQueries>& out) {
    BlockPrefetcher local_prefetcher = prefetcher;
    // A single query has too few accumulators to hide their latency, so each nibble gets its own.
    TileSums<I32, kQueries> sums = {}, second_sums = {};
    for (size_t octet = 0; octet < ceil_div(queries.dim, 8); ++octet) {
      local_prefetcher.prefetch_step<false, 4, kQueries>();
      U32 words[kTileVectors], codes[kTileVectors][kDotWords];
      load_vectors(words, coarse + octet * kBlockRows + row_offset);
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        for (size_t v = 0; v < kTileVectors; ++v) {
          codes[v][half % kDotWords] = (half ? words[v] : words[v] >> 4) & 0x0f0f0f0fu;
        }
        if ((half + 1) % kDotWords) continue;
        accumulate_products(kQueries == 1 && half ? second_sums : sums, codes, queries,
                            2 * octet + half + 1 - kDotWords);
      }
    }
    prefetcher.coarse = local_prefetcher.coarse;
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      // A nibble decodes to 16 * nibble - 120; see codes/nibble_quantizer-inl.h.
      const int32_t zero_offset = 120 * queries.terms[q]->code_sum;
#pragma GCC unroll 8
      for (size_t v = 0; v < kTileVectors; ++v)
        sums[q][v] = (sums[q][v] + second_sums[q][v]) * 16 - zero_offset;
    }
    convert_sums(sums, out);
  }
};

class Int4Screen final : public CodedScreen<Int4Screen> {
  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Int4Screen(setup));
  }

 public:
  // In 32-bit words. A distance of one block would be too short to hide the latency for short rows,
  // and so long for long rows that the data would be evicted before its use.
  static constexpr ptrdiff_t kPrefetchDistance = 3072;

  static constexpr ScreenDescriptor kDescriptor{.id = ScreenId::kInt4,
                                                .family = kProductScreens,
                                                .quantizer = &nibble::kQuantizer,
                                                .create = create,
                                                .query_value_bytes = 1,
                                                .tile_queries = kTileQueries};

  explicit Int4Screen(const ScreenSetup& setup) : CodedScreen(setup, 4, 127) {}

  static CodeBlock get_prefetch_target(const CodeBlocks& codes, size_t block, size_t next) {
    if (next != block + 1) return codes[next];
    const CodeBlock current = codes[block];
    return {current.coarse +
                std::min(kPrefetchDistance, codes[codes.end() - 1].coarse - current.coarse),
            current.fine};
  }

  void screen_block(const BlockTask& task, CodeBlock codes, CodeBlock next,
                    const FullRowBounds& bounds) {
    Int4Sums sums(
        codes, {next, task.count, ceil_div(task.count, Int4Sums::kMaxQueries), single_pass_hint_});
    screen_tiles<Int4Sums::kMaxQueries>(queries_, task.queries, 0, task.count, sums, bounds);
  }
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
