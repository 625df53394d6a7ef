// The shared code of the screens that read the plain codes of the nibble quantizer.
#pragma once

#include "codes/nibble_quantizer-inl.h"
#include "platform/cpu.h"
#include "screens/full_row_screen-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// Adds the dot products of kDotWords code words of each row with the same words of each query.
template <size_t kQueries>
EXACTKNN_INLINE void accumulate_products(TileSums<I32, kQueries>& sums,
                                         const U32 (&codes)[kTileVectors][kDotWords],
                                         const TileQueries<kQueries>& queries, size_t word) {
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) {
    U32 query[kDotWords];
    for (size_t w = 0; w < kDotWords; ++w)
      query[w] = splat<U32>(load<uint32_t>(queries.codes[q] + word + w));
#pragma GCC unroll 8
    for (size_t v = 0; v < kTileVectors; ++v) sums[q][v] = dot_bytes(sums[q][v], codes[v], query);
  }
}

template <size_t kQueries>
EXACTKNN_INLINE void convert_sums(const TileSums<I32, kQueries>& sums,
                                  TileSums<F32, kQueries>& out) {
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) {
#pragma GCC unroll 8
    for (size_t v = 0; v < kTileVectors; ++v) out[q][v] = to_float(U32(sums[q][v]));
  }
}

// Prefetches a later block while the current one is screened. The prefetches are spread evenly over
// all of its tiles, so that memory and arithmetic overlap.
struct BlockPrefetcher {
  const char* coarse;
  const char* fine;
  size_t stride;  // The bytes of each plane to prefetch in each step of a tile.
  PrefetchHint hint;

  // A block that only one small tile reads is used once, soon after it arrives, so it is prefetched
  // with `single_pass_hint`.
  BlockPrefetcher(CodeBlock next_codes, size_t query_count, size_t tile_count,
                  PrefetchHint single_pass_hint)
      : coarse(reinterpret_cast<const char*>(next_codes.coarse + nibble::kHeaderWords)),
        fine(reinterpret_cast<const char*>(next_codes.fine)),
        stride(tile_count == 1 ? 4 * kTileRows : ceil_div(4 * kTileRows, tile_count)),
        hint(query_count <= 4 ? single_pass_hint : PrefetchHint::kLater) {
    for (size_t word = 0; word < nibble::kHeaderWords; word += kCacheLine / 4) {
      prefetch_line(next_codes.coarse + word, hint);
    }
  }

  template <bool kBothPlanes, size_t kLines, size_t kQueries>
  EXACTKNN_INLINE void prefetch_step() {
#pragma GCC unroll 4
    for (size_t line = 0; line < kLines; ++line) {
      if (line > 0 && line * kCacheLine >= stride) break;
      prefetch_line(coarse + line * kCacheLine, kQueries <= 4 ? hint : PrefetchHint::kLater);
      if constexpr (kBothPlanes)
        prefetch_line(fine + line * kCacheLine, kQueries <= 4 ? hint : PrefetchHint::kLater);
    }
    coarse += stride, fine += stride;
  }
};

// A CRTP base. Self::screen_block(task, codes, next_codes, bounds) screens one block.
template <class Self>
class CodedScreen : public FullRowScreen {
 public:
  void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) override {
    for (size_t i = 0; i < count; ++i) {
      const BlockTask &task = tasks[i], &next_task = get_next_task(tasks, i);
      CodeBlock codes = encoded_block_, next_codes = encoded_block_;
      if (has_codes(task.block)) {
        codes = (*setup_.codes)[task.block];
        next_codes = has_codes(next_task.block)
                         ? Self::get_prefetch_target(*setup_.codes, task.block, next_task.block)
                         : codes;
      } else if (const std::optional<RowList> list = list_or_score_rows(task, next_task, sink)) {
        if (nibble::encode(setup_.context.items.vectors, *setup_.centering, *list, encoded_block_,
                           float64_screen_.float_scratch())) {
          report_invalid_rows(setup_.context, *list);
        }
      } else {
        continue;
      }
      RowTerms terms;
      error_decoder_.decode_header(codes, terms);
      const FullRowBounds bounds{terms, {task, sink}, candidate_buffer_};
      static_cast<Self*>(this)->screen_block(task, codes, next_codes, bounds);
      candidate_buffer_.flush(sink);
    }
  }

  // The codes to prefetch while `block` is screened. A subclass may hide this.
  static CodeBlock get_prefetch_target(const CodeBlocks& codes, size_t /*block*/,
                                       size_t next_block) {
    return codes[next_block];
  }

 protected:
  // The screen reads the top `bits` of each row's codes, and quantizes queries to magnitudes up to
  // `max_code`. `error_margin` is added to the norm of each query's code.
  CodedScreen(const ScreenSetup& setup, int bits, int max_code, double error_margin = 0)
      : FullRowScreen(setup, pad_dim(setup.context.items.vectors.dim) / 4),
        panel_(setup.scratch.allocate<uint32_t>(kBlockRows * queries_.stride)),
        encoded_block_{setup.scratch.allocate<uint32_t>(nibble::get_plane_sizes(dim_).coarse_words),
                       setup.scratch.allocate<uint32_t>(nibble::get_plane_sizes(dim_).fine_words)},
        error_decoder_(bits, dim_, encode_queries(max_code, error_margin)) {}

  uint32_t* const panel_;  // Holds one block's codes, merged into whole bytes.
  const PrefetchHint single_pass_hint_ =
      get_cpu_features().is_zen5 ? PrefetchHint::kOnce : PrefetchHint::kSoon;

 private:
  bool has_codes(size_t block) const {
    return setup_.codes && setup_.codes->contains(block) && block < setup_.coded_block_end;
  }

  // Returns the norm fraction of the batch.
  float encode_queries(int max_code, double error_margin) {
    const QueryBatch& batch = setup_.batch;
    const std::span codes(setup_.scratch.template allocate<QueryCode>(batch.count), batch.count);
    for (size_t q = 0; q < batch.count; ++q) {
      const Float64Vectors query = float64_screen_.convert_query(q);
      codes[q] = batch.has_nan_scores(q)
                     ? encode_zero_query(q)
                     : encode_query(query.values, *query.squared_norms, *setup_.centering, max_code,
                                    dim_, get_query_code(q), float64_screen_.float_scratch());
      codes[q].norm += error_margin;
    }
    const float norm_fraction = select_norm_fraction(codes);
    for (size_t q = 0; q < batch.count; ++q) set_query(q, codes[q], norm_fraction);
    return norm_fraction;
  }

  const CodeBlock encoded_block_;  // Receives the codes of a block that has no stored ones.
  const nibble::ErrorDecoder error_decoder_;
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
