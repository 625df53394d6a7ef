// The int16 screen, for batches in which int8 cannot separate the scores: very high dimensions, or
// a threshold in the dense part of the score distribution. It has twice the throughput of float32,
// and 1/30 of the error of int8. It quantizes each row during the scan, without transposing it.
#pragma once

#include "screens/tiled-inl.h"
#include "simd/multiply-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

class Int16Screen final : public TiledScreen {
  static constexpr float kMaxCode = 4095;
  static_assert(2 * PanelMatrix::kSegmentLength * kMaxCode * kMaxCode < 0x1p31,
                "The sum of one segment must fit in an int32");
  // encode_query scales a query to magnitudes up to 127. This factor raises that to about kMaxCode.
  static constexpr float kQueryMultiplier = 32;
  // Norms are summed in segments of this many values.
  static constexpr size_t kNormSegmentLength = 512;

  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new Int16Screen(setup));
  }

 public:
  static constexpr ScreenKind kKind{.id = ScreenId::kInt16,
                                    .family = kProductScreens,
                                    .quantizer = nullptr,
                                    .create = create,
                                    .query_value_bytes = 2,
                                    .tile_queries = kLanes};

  explicit Int16Screen(const ScreenSetup& setup)
      : TiledScreen(setup, 0),
        word_count_(round_up(dim_, 2 * kLanes) / 2),
        sum_length_(ceil_div(word_count_, PanelMatrix::kSegmentLength) +
                    kNormSegmentLength / kLanes),
        query_codes_(word_count_, setup.batch.count, &setup.scratch),
        values_(setup.scratch.allocate_filled(2 * word_count_ + kMaxLanes, 0.0f)),
        row_codes_{setup.scratch.allocate<float>(kBlockRows * (word_count_ + kMaxLanes)),
                   kBlockRows, word_count_ + kMaxLanes},
        sums_by_row_{setup.scratch.allocate<float>(kBlockRows * pad_dim(setup.batch.count)),
                     kBlockRows, pad_dim(setup.batch.count)},
        sums_by_query_(setup.scratch.allocate<float>(kBlockRows * sums_by_row_.stride)),
        norm_fraction_(encode_queries()) {}

  void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) override {
    for (size_t i = 0; i < count; ++i) {
      const BlockTask& task = tasks[i];
      const std::optional<RowList> list = list_or_score_rows(task, get_next_task(tasks, i), sink);
      if (!list) continue;
      RowTerms terms{};
      const bool is_float64 = setup_.context.items.vectors.format == Format::kFloat64;
      for (size_t row = 0; row < kBlockRows; ++row) {
        is_float64 ? encode_row<double>(*list, row, terms) : encode_row<float>(*list, row, terms);
      }
      multiply<Factors::kInt16Pairs>(row_codes_, word_count_, query_codes_, setup_.batch.count,
                                     sums_by_row_);
      transpose_sums();
      const FullRowBounds bounds{terms, {task, sink}, candidate_buffer_};
      screen_tiles<1>({sum_length_, nullptr, 0, terms_}, task.queries, 0, task.count, *this,
                      bounds);
      candidate_buffer_.flush(sink);
    }
  }

  // This screen is its own `Sums` policy (see tile-inl.h), which loads the sums from multiply().
  template <size_t kQueries>
  EXACTKNN_INLINE void run(const TileQueries<1>& queries, size_t column,
                           TileSums<F32, 1>& sums) const {
    load_vectors(sums[0], sums_by_query_ + queries.indices[0] * kBlockRows + column);
  }

 private:
  // Rounds values_ * multiplier to pairs of int16 codes. Returns an upper bound on the norm of the
  // rounding error. It also prefetches 2 * dim bytes from `prefetch_address`.
  float write_codes(float multiplier, float* __restrict out, const char* prefetch_address) const {
    const float* values = values_;
    double squared_norm = 0;
    for (size_t start = 0; start < word_count_; start += kNormSegmentLength / 2) {
      F32 squared_norms{};
      for (size_t word = start, end = std::min(start + kNormSegmentLength / 2, word_count_);
           word < end; word += kLanes) {
        prefetch_line(prefetch_address + 4 * word, PrefetchHint::kLater);
        // Adding this leaves the nearest integer in the low bits.
        constexpr float kRoundingConstant = 0x1.8p23f;
        const F32 a = load<F32>(values + 2 * word) * multiplier,
                  b = load<F32>(values + 2 * word + kLanes) * multiplier;
        const F32 residual_a = a - ((a + kRoundingConstant) - kRoundingConstant),
                  residual_b = b - ((b + kRoundingConstant) - kRoundingConstant);
        squared_norms += multiply_add(residual_a, residual_a, residual_b * residual_b);
        store(out + word, (U32(a + kRoundingConstant) & 0xffffu) | U32(b + kRoundingConstant)
                                                                       << 16);
      }
      squared_norm += reduce_sum(squared_norms);
    }
    return static_cast<float>(std::sqrt(squared_norm)) * 1.001f + 0x1p-30f;
  }

  // Returns the norm fraction of the batch.
  float encode_queries() {
    const QueryBatch& batch = setup_.batch;
    const std::span codes(setup_.scratch.allocate<QueryCode>(batch.count), batch.count);
    for (size_t first_query = 0; first_query < batch.count; first_query += kMaxLanes) {
      const size_t count = std::min(kMaxLanes, batch.count - first_query);
      for (size_t i = 0; i < count; ++i) {
        const Float64Vectors query = float64_screen_.convert_query(first_query + i);
        QueryCode& code = codes[first_query + i] = {};
        std::fill_n(row_codes_[i], word_count_, 0.0f);
        if (batch.has_nan_scores(first_query + i)) continue;
        code = encode_query(query.values, *query.squared_norms, *setup_.centering, 0, sum_length_,
                            reinterpret_cast<uint32_t*>(values_), float64_screen_.float_scratch());
        const double quantization_error =
            write_codes(kQueryMultiplier, row_codes_[i], reinterpret_cast<const char*>(values_)) /
            kQueryMultiplier;
        code.norm = std::sqrt(compute_squared_norm(values_, dim_)) + quantization_error;
        code.error += quantization_error;
      }
      for (size_t word = 0; word < word_count_; ++word) {
        for (size_t i = 0; i < count; ++i)
          std::memcpy(&query_codes_.at(word, first_query + i), row_codes_[i] + word, 4);
      }
    }
    const float norm_fraction = select_norm_fraction(codes);
    for (size_t q = 0; q < batch.count; ++q) set_query(q, codes[q], norm_fraction);
    return norm_fraction;
  }

  template <class T>
  void encode_row(RowList list, size_t i, RowTerms& terms) const {
    const Vectors& items = setup_.context.items.vectors;
    const Centering& centering = *setup_.centering;
    const size_t row = list.rows[std::min(i, list.count - 1)];
    const T* values = read_row<T>(items, row, float64_screen_.float_scratch());
    const char* next_row = items.row(list.rows[std::min(i + 1, list.listed_count - 1)]);
    const bool normalizes = centering.metric.normalizes;
    const auto multiplier = static_cast<T>(
        normalizes
            ? compute_normalizers<T>(centering, splat<F64>(compute_squared_norm(values, dim_)))[0]
            : centering.scale);
    const size_t dim = dim_, value_size = get_value_size(items.format);
    const float* axis = centering.axis.data();
    float* __restrict out = values_;
    double squared_norm = 0, axis_component = 0;
    F32 max_magnitude = splat<F32>(0x1p-30f);
    for (size_t start = 0; start < dim; start += kNormSegmentLength) {
      F32 squared_norms{}, axis_products{};
      for (size_t j = start, end = std::min(start + kNormSegmentLength, dim); j < end;
           j += kLanes) {
        prefetch_line(next_row + j * value_size / 2, PrefetchHint::kLater);
        const F32 y = j + kLanes <= dim ? load_centered<false>(values, multiplier, centering, j)
                                        : load_centered<true>(values, multiplier, centering, j);
        store(out + j, y);
        max_magnitude = vector_max(vector_abs(y), max_magnitude);
        squared_norms = multiply_add(y, y, squared_norms);
        axis_products = multiply_add(y, load<F32>(axis + j), axis_products);
      }
      squared_norm += reduce_sum(squared_norms), axis_component += reduce_sum(axis_products);
    }
    const bool is_boundable = squared_norm <= kMaxSquaredNorm;  // False for NaN.
    if (!is_boundable || std::is_same_v<T, double>)
      report_invalid_rows(setup_.context, {list.rows + std::min(i, list.count - 1), 1, 1});
    if (!is_boundable) {
      terms.error[i] = get_unbounded_error(validate_row(items, row), centering.metric);
      return;  // The row's scale stays zero, so its stale codes have no effect.
    }
    const float relative_error = bound_float32_error(sum_length_),
                scale = reduce_max(max_magnitude) / (kMaxCode - 1);
    const float norm =
        static_cast<float>(std::sqrt(squared_norm)) * (1 + relative_error) + 0x1p-50f;
    terms.scale[i] = scale / kQueryMultiplier;
    terms.bias[i] = static_cast<float>(
        centering.metric.is_euclidean ? double{get_l2_bias_factor(relative_error)} * squared_norm
                                      : axis_component);
    terms.error[i] =
        scale * write_codes(1 / scale, row_codes_[i], next_row + dim * value_size / 2) +
        norm_fraction_ * norm;
  }

  void transpose_sums() const {
    for (size_t q = 0; q < setup_.batch.count; q += kLanes) {
      for (size_t row = 0; row < kBlockRows; row += kLanes) {
        F32 tile[kLanes];
        for (size_t i = 0; i < kLanes; ++i) tile[i] = load<F32>(sums_by_row_[row + i] + q);
        transpose(tile);
        for (size_t i = 0; i < kLanes; ++i)
          store(sums_by_query_ + (q + i) * kBlockRows + row, tile[i]);
      }
    }
  }

  const size_t word_count_;        // The 32-bit words of a row, with two codes each.
  const size_t sum_length_;        // The longest chain of float32 additions.
  const PanelMatrix query_codes_;  // One column for each query.
  float* const values_;            // One centered row or query, before rounding.
  const FloatMatrix row_codes_, sums_by_row_;
  float* const sums_by_query_;
  const float norm_fraction_;
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
