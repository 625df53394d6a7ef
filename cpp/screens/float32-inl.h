// The float32 screen. It serves low-dimensional rows, small batches without codes, and data on
// which the codes prune too little.
//
// For l2 and cosine its approximate score is -|r - y|^2, summed as squared differences. The error
// is then proportional to the distance instead of the norms, so it separates the rows of tight,
// distant clusters.
#pragma once

#include "codes/pack_low_dim-inl.h"
#include "screens/full_row_screen-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

template <bool kSumsDifferences>
struct Float32Sums {
  const float* panel;

  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<kQueries>& queries, size_t row_offset,
                           TileSums<F32, kQueries>& sums) const {
    for (size_t j = 0; j < queries.dim; ++j) {
      F32 values[kTileVectors];
      load_vectors(values, panel + j * kBlockRows + row_offset);
#pragma GCC unroll 8
      for (size_t q = 0; q < kQueries; ++q) {
        const F32 query = splat<F32>(load<float>(queries.codes[q] + j));
#pragma GCC unroll 8
        for (size_t v = 0; v < kTileVectors; ++v) {
          const F32 difference = query - values[v];
          sums[q][v] = kSumsDifferences ? multiply_add(difference, difference, sums[q][v])
                                        : multiply_add(query, values[v], sums[q][v]);
        }
      }
    }
  }
};

class Float32Screen final : public FullRowScreen {
  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Float32Screen(setup));
  }

 public:
  static constexpr ScreenDescriptor kDescriptor{.id = ScreenId::kFloat32,
                                                .family = kProductScreens,
                                                .quantizer = nullptr,
                                                .create = create,
                                                .query_value_bytes = 4,
                                                .tile_queries = kTileQueries};

  explicit Float32Screen(const ScreenSetup& setup)
      : FullRowScreen(setup, pad_dim(setup.context.items.vectors.dim)),
        panel_(setup.scratch.allocate<float>(kBlockRows * pad_dim(dim_))) {
    for (size_t q = 0; q < setup.batch.count; ++q) {
      set_query(q, setup.batch.has_nan_scores(q) ? encode_zero_query(q) : encode_float_query(q), 1);
    }
  }

  void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) override {
    const Items& items = setup_.context.items;
    for (size_t i = 0; i < count; ++i) {
      const BlockTask& task = tasks[i];
      const std::optional<RowList> list = list_or_score_rows(task, get_next_task(tasks, i), sink);
      if (!list) continue;
      RowTerms terms;
      if (pack_block(items.vectors, *setup_.centering, *list, panel_, terms,
                     float64_screen_.float_scratch()) ||
          items.vectors.format == Format::kFloat64) {
        report_invalid_rows(setup_.context, *list);
      }
      const FullRowBounds bounds{terms, {task, sink}, candidate_buffer_};
      const Float32Sums<false> products{panel_};
      const Float32Sums<true> differences{panel_};
      if (setup_.context.metric.is_inner_product) {
        screen_tiles(queries_, task.queries, 0, task.count, products, bounds);
      } else {
        screen_tiles(queries_, task.queries, 0, task.count, differences, bounds);
      }
      candidate_buffer_.flush(sink);
    }
  }

 private:
  QueryCode encode_float_query(size_t q) const {
    const Centering& centering = *setup_.centering;
    const Float64Vectors query = float64_screen_.convert_query(q);
    if (centering.metric.is_inner_product) {
      return encode_query(query.values, *query.squared_norms, centering, 0, dim_, get_query_code(q),
                          float64_screen_.float_scratch());
    }
    const bool normalizes = centering.metric.normalizes;
    double* r = reinterpret_cast<double*>(float64_screen_.float_scratch());
    const double multiplier = normalizes ? 1 / std::sqrt(*query.squared_norms) : 1;
    const CenteredQuery centered = center_query(query.values, multiplier, centering, true, r);
    if (!(centered.max_magnitude < 0x1p40)) return encode_zero_query(q);
    write_floats(r, 1, dim_, get_query_code(q));
    const double displacement =
        0x1p-22 * centered.norm + (normalizes ? kNormalizingError * centering.scale : 0);
    return {create_distance_map(centering, 2, displacement + 0x1p-70, bound_float32_error(dim_))};
  }

  float* const panel_;
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
