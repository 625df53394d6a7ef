// The screens of a layout. They read each block one level at a time, as int4 or int8 codes.
//
// After a level, a pair's upper bound is its partial sum, plus the quantization errors so far, plus
// the product of the two residual norms. Each block has a list of active queries, those for which
// some row still reaches the threshold, with kBlockRows partial sums for each. The block is
// finished when that list is empty. Pruning whole queries instead of single rows avoids any gather.
//
// The approximate score is the inner product of the centered vectors for dot, and otherwise minus
// half of their squared distance. docs/exactness.md derives the error terms.
#pragma once

#include <utility>

#include "layout/layout_data.h"
#include "screens/int4-inl.h"
#include "screens/int8-inl.h"
#include "screens/level_bounds-inl.h"
#include "simd/multiply-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

template <int kBits>
class LevelScreen final : public Screen {
  static std::unique_ptr<Screen> create(const ScreenSetup& setup) {
    return std::unique_ptr<Screen>(new LevelScreen(setup));
  }

 public:
  static constexpr ScreenDescriptor kDescriptor{
      .id = kBits == 4 ? ScreenId::kLevels4 : ScreenId::kLevels8,
      .family = kLayoutScreens,
      .quantizer = &nibble::kQuantizer,
      .create = create,
      .query_value_bytes = 1,
      .tile_queries = kTileQueries};

  explicit LevelScreen(const ScreenSetup& setup)
      : layout_(setup.context.items.layout->data()),
        transformed_(*setup.batch.transformed),
        query_count_(setup.batch.count),
        words_per_query_(pad_dim(layout_.coded_dim()) / 4),
        is_inner_product_(setup.context.metric.is_inner_product),
        score_maps_(setup.scratch.allocate<ScoreMap>(query_count_)),
        initial_terms_(setup.scratch.allocate<InitialTerms>(query_count_)),
        levels_(setup.scratch.allocate<Level>(layout_.levels.size())),
        sums_(setup.scratch.allocate<float>(get_max_queued_queries(query_count_) * kBlockRows)),
        queries_(setup.scratch.allocate<uint16_t>(get_max_queued_queries(query_count_))),
        slots_(setup.scratch.allocate<uint16_t>(get_max_queued_queries(query_count_))),
        panel_(setup.scratch.allocate<uint32_t>(kBlockRows * words_per_query_)),
        candidate_buffer_(query_count_, setup.scratch) {
    for (size_t q = 0; q < query_count_; ++q) initialize_query(q);
    encode_levels(setup.scratch);
  }

  const ScoreMap* score_maps() const override { return score_maps_; }

  void run(std::span<const BlockTask> tasks, size_t count, CandidateSink& sink) override {
    for (size_t i = 0, slot_offset = 0; i < count; slot_offset += tasks[i++].count) {
      const BlockTask& task = tasks[i];
      active_tasks_[i] = {task.block, task.count, queries_ + slot_offset, task.row_mask};
      for (size_t offset = 0; offset < task.count; ++offset) {
        queries_[slot_offset + offset] = task.queries[offset];
        slots_[slot_offset + offset] = static_cast<uint16_t>(slot_offset + offset);
      }
    }
    const std::span upcoming_tasks = tasks.subspan(count);
    // Each level runs over all active blocks, so that it can prefetch the later ones in the list.
    for (size_t l = 0; l < layout_.levels.size() && count > 0; ++l) {
      count = query_count_ == 1 ? screen_level<true>(l, count, upcoming_tasks, sink)
                                : screen_level<false>(l, count, upcoming_tasks, sink);
    }
    prefetched_count_ = std::exchange(prefetched_upcoming_count_, 0);
    for (const BlockTask& task : std::span(active_tasks_, count)) emit_candidates(task, sink);
  }

 private:
  // The query's side of the initial value of a sum. With t the row's initial term, a sum starts at
  // weight * t + base, plus the contribution of the exact coordinates. After the last level, half
  // the width of the interval is:
  //
  //     relative_margin * |t| + error_margin + error_coefficient * row_error + residual_bound
  struct InitialTerms {
    float weight, base, relative_margin, error_margin, error_coefficient;
  };

  struct Level {
    CodedQueries queries;
    nibble::ErrorDecoder error_decoder;
    CodeBlock first;
    size_t fine_words;
    size_t prefetch_distance;  // In blocks.

    CodeBlock operator[](size_t block) const {
      return {first.coarse + block * (fine_words + nibble::kHeaderWords),
              first.fine + block * fine_words};
    }
  };

  // For a distance without exact coordinates, `base` moves into the query's ScoreMap, and then all
  // queries start from the same sums.
  bool shares_initial_sums() const { return !is_inner_product_ && layout_.axes.exact_dim == 0; }

  void initialize_query(size_t q) {
    const Axes& axes = layout_.axes;
    const TransformedVectors::Norms& norms = transformed_.norms(q);
    const double error = 3 * axes.error + 0x1p-16;
    if (is_inner_product_) {
      const auto weight = static_cast<float>(error * (norms.norm + 0x1p-50));
      initial_terms_[q] = {weight, 0, weight, 0, 0};
      score_maps_[q] = {false, 0, norms.multiplier * axes.centering.scale, 0x1p-60};
    } else {
      initial_terms_[q] = {static_cast<float>(1 - error),
                           static_cast<float>(-0.5 * (1 - error) * norms.squared_norm),
                           static_cast<float>(error),
                           static_cast<float>(0.5 * error * norms.squared_norm), 0};
      score_maps_[q] = create_distance_map(
          axes.centering, 1, axes.exact_dim ? 0x1p-22 * norms.norm + 0x1p-70 : 0, 0x1p-17);
    }
    if (shares_initial_sums())
      score_maps_[q].offset += std::exchange(initial_terms_[q].base, 0) / score_maps_[q].multiplier;
    if (!norms.is_boundable) score_maps_[q] = {};
  }

  void encode_levels(Scratch& scratch) {
    constexpr float kMaxCode = kBits == 4 ? 127 : kMaxQueryCode;
    uint32_t* words = scratch.allocate<uint32_t>(query_count_ * words_per_query_);
    const std::span codes(scratch.allocate<QueryCode>(query_count_), query_count_);
    double* leading_squared_norms = scratch.allocate_filled(query_count_, 0.0);
    float* scaled = scratch.allocate<float>(4 * words_per_query_);
    for (size_t l = 0, first_axis = 0; l < layout_.levels.size();
         first_axis += layout_.levels[l++].dim()) {
      const size_t width = layout_.levels[l].dim();
      QueryTerms* terms = scratch.allocate<QueryTerms>(query_count_);
      for (size_t q = 0; q < query_count_; ++q) {
        const float* values = transformed_.rotated(q) + first_axis;
        F32 max_magnitude = splat<F32>(0x1p-50f);
        for (size_t j = 0; j < width; j += kLanes)
          max_magnitude = vector_max(max_magnitude, vector_abs(load<F32>(values + j)));
        const float step = reduce_max(max_magnitude) / kMaxCode, inverse_step = 1 / step;
        for (size_t j = 0; j < pad_dim(width); j += kLanes)
          store(scaled + j, load<F32>(values + j) * inverse_step);
        write_bytes(scaled, width,
                    reinterpret_cast<int8_t*>(words + q * words_per_query_ + first_axis / 4),
                    codes[q] = {});
        const double squared_norm = compute_squared_norm(values, width);
        codes[q].error += bound_float32_error(width) * std::sqrt(squared_norm) * inverse_step;
        terms[q] = {layout_.axes.bound_residual_norm(transformed_.norms(q).squared_norm,
                                                     leading_squared_norms[q] += squared_norm),
                    0, step, codes[q].sum};
      }
      const float norm_fraction = select_norm_fraction(codes);
      for (size_t q = 0; q < query_count_; ++q) {
        terms[q].error_coefficient =
            compute_error_coefficient(codes[q], norm_fraction) * terms[q].step;
        initial_terms_[q].error_coefficient =
            std::hypot(initial_terms_[q].error_coefficient, terms[q].error_coefficient);
      }
      new (levels_ + l)
          Level{{width, words + first_axis / 4, words_per_query_, terms},
                {kBits, width, norm_fraction},
                layout_.levels[l][0],
                nibble::get_plane_sizes(width).fine_words,
                std::min<size_t>(ceil_div(Int4Screen::kPrefetchDistance * 4 / kBits,
                                          nibble::get_plane_sizes(width).coarse_words),
                                 kLookahead)};
    }
  }

  void prefetch_initial_terms(size_t block) const {
    const float* block_terms = layout_.initial_terms(block);
    for (size_t offset = 0; offset < (1 + layout_.axes.exact_dim) * kBlockRows;
         offset += kCacheLine / 4)
      prefetch_line(block_terms + offset, PrefetchHint::kSoon);
  }

  void prefetch(size_t l, size_t block) const {
    if (l == 0) prefetch_initial_terms(block);
    const CodeBlock planes = levels_[l][block];
    const size_t words = levels_[l].fine_words;
    for (size_t offset = 0; offset < words + nibble::kHeaderWords; offset += kCacheLine / 4) {
      prefetch_line(planes.coarse + offset, PrefetchHint::kLater);
      if (kBits == 8 && offset < words) prefetch_line(planes.fine + offset, PrefetchHint::kLater);
    }
  }

  // For each active query of `task`, the index of its kBlockRows partial sums in `sums_`.
  uint16_t* get_slots(const BlockTask& task) const { return slots_ + (task.queries - queries_); }

  // If shares_initial_sums(), computes those sums in `row_initial_terms` and returns them.
  // Otherwise writes the initial sums of each query, and returns null.
  EXACTKNN_INLINE const float* initialize_sums(
      const BlockTask& task, F32 (&row_initial_terms)[kBlockRows / kLanes]) const {
    constexpr size_t kVectors = kBlockRows / kLanes;
    const size_t exact_dim = layout_.axes.exact_dim;
    const float* block_terms = layout_.initial_terms(task.block);
    load_vectors(row_initial_terms, block_terms);
    for (size_t v = 0; ~task.row_mask && v < kVectors; ++v) {
      const U32 bits =
          splat<U32>(static_cast<uint32_t>(task.row_mask >> v * kLanes)) >> get_lane_indices() & 1u;
      // A masked row starts at -inf, so that it keeps no query active.
      row_initial_terms[v] = bits != 0 ? row_initial_terms[v] : splat<F32>(-kInfinity32);
    }
    if (shares_initial_sums()) {
      for (F32& values : row_initial_terms) values *= initial_terms_[0].weight;
      return reinterpret_cast<const float*>(row_initial_terms);
    }
    float* out = sums_ + get_slots(task)[0] * kBlockRows;
    for (size_t i = 0; i < task.count; ++i, out += kBlockRows) {
      const InitialTerms initial = initial_terms_[task.queries[i]];
      const float* query = transformed_.projection(task.queries[i]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) {
        F32 sum = multiply_add(splat<F32>(initial.weight), row_initial_terms[v],
                               splat<F32>(initial.base));
        for (size_t a = 0; a < exact_dim; ++a) {
          const F32 values = load<F32>(block_terms + (1 + a) * kBlockRows + v * kLanes),
                    difference = values - query[a];
          sum = is_inner_product_ ? multiply_add(values, splat<F32>(query[a]), sum)
                                  : multiply_add(difference, -0.5f * difference, sum);
        }
        store(out + v * kLanes, sum);
      }
    }
    return nullptr;
  }

  // Screens level `l` of the first `count` active tasks. Compacts the tasks that still have an
  // active query, and returns their count.
  template <bool kOneQuery>
  size_t screen_level(size_t l, size_t count, std::span<const BlockTask> upcoming_tasks,
                      CandidateSink& sink) {
    const Level level = levels_[l];
    const bool is_last = l + 1 == layout_.levels.size();
    for (size_t i = std::max<size_t>(std::exchange(prefetched_count_, 0), 1);
         i < std::min(level.prefetch_distance, count); ++i) {
      prefetch(l, active_tasks_[i].block);
    }
    size_t kept_count = 0;
    for (size_t i = 0; i < count; ++i) {
      const BlockTask task = active_tasks_[i];
      // The tiles prefetch a later block of the list. Near its end, the next level or the upcoming
      // tasks are prefetched instead.
      const size_t prefetch_block =
          active_tasks_[i + level.prefetch_distance < count ? i + level.prefetch_distance : i]
              .block;
      if (i + level.prefetch_distance < count) {
        if (l == 0) prefetch_initial_terms(prefetch_block);
      } else if (!is_last && prefetched_count_ < kept_count) {
        prefetch(l + 1, active_tasks_[prefetched_count_++].block);
      } else if (prefetched_upcoming_count_ < upcoming_tasks.size()) {
        prefetch(0, upcoming_tasks[prefetched_upcoming_count_++].block);
      }
      F32 row_initial_terms[kBlockRows / kLanes];
      RowTerms terms;
      const CodeBlock codes = level[task.block];
      level.error_decoder.decode_header(codes, terms);
      uint16_t *slots = get_slots(task), *queries = queries_ + (slots - slots_);
      LevelBounds bounds{
          terms, {task, sink}, l == 0 ? initialize_sums(task, row_initial_terms) : nullptr,
          sums_, queries,      slots};
      const size_t size = kOneQuery ? 1 : task.count;
      constexpr size_t kQueries = kBits == 4 ? Int4Sums::kMaxQueries : kTileQueries;
      BlockPrefetcher prefetcher(level[prefetch_block], size, ceil_div(size, kQueries),
                                 PrefetchHint::kSoon);
      if constexpr (kBits == 4) {
        Int4Sums sums(codes, prefetcher);
        kOneQuery ? screen_tile_inline<1>(level.queries, queries, 0, sums, bounds)
                  : screen_tiles<kQueries>(level.queries, queries, 0, size, sums, bounds);
      } else if constexpr (kOneQuery) {
        Int8Sums<PlaneMerge::kRepeat> sums{nibble::skip_header(codes), panel_, prefetcher};
        screen_tile_inline<1>(level.queries, queries, 0, sums, bounds);
      } else {
        screen_int8_tiles(level.queries, queries, size, codes, prefetcher, panel_, bounds);
      }
      active_tasks_[kept_count] = {task.block, bounds.kept_count, queries, task.row_mask};
      kept_count += bounds.kept_count > 0;
    }
    return kept_count;
  }

  void emit_candidates(const BlockTask& task, CandidateSink& sink) {
    // By Cauchy-Schwarz, the sum over the levels of (query coefficient * row error) is at most the
    // product of the norms of those two sequences.
    const size_t last = layout_.levels.size() - 1;
    const uint32_t* row_residual_norms = layout_.levels[last][task.block].coarse;
    const float* block_terms = layout_.initial_terms(task.block);
    F32 errors[kBlockRows / kLanes] = {};
    for (size_t l = 0; l <= last; ++l) {
      const uint32_t* words = nibble::get_bound_words(layout_.levels[l][task.block]);
      for (size_t v = 0; v < std::size(errors); ++v) {
        const F32 error = levels_[l].error_decoder.decode_error(load<U32>(words + v * kLanes));
        errors[v] = multiply_add(error, error, errors[v]);
      }
    }
    for (F32& error : errors) error = vector_sqrt(error);
    const TaskThresholds thresholds(task, sink);
    for (size_t i = 0; i < task.count; ++i) {
      const size_t q = task.queries[i];
      const InitialTerms initial = initial_terms_[q];
      const float* sums = sums_ + get_slots(task)[i] * kBlockRows;
      const float query_residual_norm = levels_[last].queries.terms[q].weight;
      for (size_t row_offset = 0; row_offset < kBlockRows; row_offset += kTileRows) {
        F32 upper_bounds[kTileVectors], widths[kTileVectors];
#pragma GCC unroll 8
        for (size_t v = 0; v < kTileVectors; ++v) {
          const size_t offset = row_offset + v * kLanes;
          const F32 residual_bound = query_residual_norm * load<F32>(row_residual_norms + offset);
          upper_bounds[v] = load<F32>(sums + offset) + residual_bound;
          widths[v] =
              2.002f * (initial.relative_margin * vector_abs(load<F32>(block_terms + offset)) +
                        initial.error_margin + initial.error_coefficient * errors[offset / kLanes] +
                        residual_bound);
        }
        candidate_buffer_.add(thresholds, q, row_offset, upper_bounds, widths);
      }
    }
    candidate_buffer_.flush(sink);
  }

  const LayoutData& layout_;
  const TransformedVectors& transformed_;
  const size_t query_count_, words_per_query_;
  const bool is_inner_product_;
  ScoreMap* const score_maps_;
  InitialTerms* const initial_terms_;
  Level* const levels_;
  float* const sums_;
  uint16_t *const queries_, *const slots_;

  uint32_t* const panel_;
  BlockTask active_tasks_[kMaxTasks + kLookahead];
  // How many tasks of the next level, and how many upcoming tasks, have been prefetched.
  size_t prefetched_count_ = 0, prefetched_upcoming_count_ = 0;

  CandidateBuffer candidate_buffer_;
};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
