#include "layout/principal_axes.h"

#include <numbers>
#include <random>

#include "codes/rounding.h"

namespace exactknn {
namespace {

constexpr size_t kExactSampleRows = 256, kCovarianceRows = 4096;
// Rounds of power iteration, for the exact axes and for the rotated ones.
constexpr int kExactRounds = 3, kRounds = 6;
// An axis becomes exact if it has this many times the variance of the next. If it were quantized
// with the others, it would halve their resolution.
constexpr double kMinVarianceRatio = 4;
// This fraction of the total variance is added to the diagonal of the covariance, so that
// directions of zero variance do not vanish in float32.
constexpr float kRidgeFraction = 2e-5f;
constexpr size_t kBatchAxes = 24;  // The number of axes that are orthonormalized together.

template <class T>
T compute_dot(const T* a, const T* b, size_t length) {
  T sums[8] = {};
  for (size_t j = 0; j < length; j += 8) {
    for (size_t i = 0; i < 8; ++i) sums[i] += a[j + i] * b[j + i];
  }
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

template <class T>
void add_multiple(T* __restrict destination, T factor, const T* __restrict source, size_t length) {
  for (size_t j = 0; j < length; ++j) destination[j] += factor * source[j];
}

// Makes `axis` a unit vector that is orthogonal to the `count` rows stored before it.
template <class T>
void orthonormalize_last(T* axis, size_t count, size_t length) {
  for (const T* other = axis - count * length; other < axis; other += length) {
    add_multiple(axis, -compute_dot(axis, other, length), other, length);
  }
  const T multiplier = 1 / std::sqrt(compute_dot(axis, axis, length));
  for (size_t j = 0; j < length; ++j) axis[j] *= multiplier;
}

template <class T>
void fill_random(T* rows, size_t count, size_t dim) {
  std::mt19937 generator(static_cast<uint32_t>(count));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < dim; ++j)
      rows[i * pad_dim(dim) + j] = static_cast<T>(generator()) * T{0x1p-31} - 1;
  }
}

// The indices of the non-zero rows that are not outliers. A single huge row would otherwise
// determine a principal axis.
std::vector<size_t> select_inliers(const std::vector<double>& squared_norms) {
  std::vector<double> sorted;
  std::ranges::copy_if(squared_norms, std::back_inserter(sorted),
                       [](double squared_norm) { return squared_norm > 0; });
  std::ranges::sort(sorted);
  std::vector<size_t> rows;
  for (size_t i = 0; i < squared_norms.size(); ++i) {
    if (squared_norms[i] > 0 && squared_norms[i] <= 100 * sorted[sorted.size() * 9 / 10])
      rows.push_back(i);
  }
  return rows;
}

Axes create_unrotated_axes(const BuildContext& context) {
  const Items& items = context.items;
  Centering centering(items.vectors, context.metric, context.kernels);
  std::vector<double> center = centering.center;
  if (context.metric.is_inner_product) std::ranges::fill(center, 0);
  const size_t dim = items.vectors.dim, exact_dim = dim > kMaxUnrotatedDim ? 0 : dim;
  return {.kernels = &context.kernels,
          .centering = std::move(centering),
          .center = std::move(center),
          .exact_axes = {},
          .exact_dim = exact_dim,
          .projection_axes = {dim, 0},
          .rotation = {dim, 0},
          .error = 0,
          .projection_dim = exact_dim ? dim : 1};
}

}  // namespace

std::vector<uint32_t> sample_rows(size_t row_count, size_t sample_size) {
  std::vector<uint32_t> sample;
  std::minstd_rand generator;
  for (size_t i = 0, stratum_count = std::min(row_count, sample_size); i < stratum_count; ++i) {
    const size_t first = i * row_count / stratum_count, end = (i + 1) * row_count / stratum_count;
    sample.push_back(static_cast<uint32_t>(first + generator() % (end - first)));
  }
  return sample;
}

PrincipalAxes::PrincipalAxes(const BuildContext& context)
    : context_(context),
      dim_(context.items.vectors.dim),
      stride_(pad_dim(dim_)),
      axes_(create_unrotated_axes(context)) {
  if (!axes_.is_rotated()) return;
  const size_t row_count = context.items.vectors.rows;
  find_exact_axes(sample_rows(row_count, kExactSampleRows));
  measure_covariance(sample_rows(row_count, kCovarianceRows));
  // A projection has 16 to 64 dimensions, preferably at most dim / 4, and stops growing once it
  // explains 75% of the variance.
  const size_t max_count = std::clamp<size_t>(dim_ / 4, 16, 64) / 16 * 16;
  extend(max_count);
  double total = 0, explained_variance = 0;
  for (size_t j = 0; j < dim_; ++j) total += covariance_.at(j, j);
  std::vector<float> images(max_count * stride_);
  multiply({axis_rows_.data(), max_count, stride_}, dim_, covariance_, dim_,
           {images.data(), max_count, stride_});
  size_t count = 0;
  for (; count < max_count && (count % 16 || explained_variance < 0.75 * total); ++count) {
    explained_variance +=
        compute_dot(&axis_rows_[count * stride_], &images[count * stride_], stride_);
  }
  axes_.projection_dim = std::max<size_t>(count, 16);
  axes_.projection_axes = copy_as_columns(axes_.projected_axis_count());
}

void PrincipalAxes::find_exact_axes(std::span<const uint32_t> sample) {
  Scratch scratch;
  const Float64Vectors converted =
      convert_rows(context_.kernels, context_.items.vectors, sample, scratch);
  const TransformedVectors transformed(axes_, converted, VectorRole::kItems, 0, scratch);
  std::vector<double> squared_norms(sample.size()), rows;
  for (size_t i = 0; i < sample.size(); ++i) squared_norms[i] = transformed.norms(i).squared_norm;
  for (const size_t i : select_inliers(squared_norms)) {
    for (size_t j = 0; j < stride_; ++j)
      rows.push_back(converted.values[i * stride_ + j] * transformed.norms(i).multiplier -
                     axes_.center[j]);
  }
  std::vector<double> candidate_axes((kMaxExactAxes + 1) * stride_), next(stride_), variances;
  fill_random(candidate_axes.data(), kMaxExactAxes + 1, dim_);
  for (size_t a = 0; a <= kMaxExactAxes; ++a) {
    double* axis = &candidate_axes[a * stride_];
    for (int round = 0; round < kExactRounds; ++round) {
      std::ranges::fill(next, 0);
      for (size_t index = 0; index < rows.size(); index += stride_) {
        add_multiple(next.data(), compute_dot(&rows[index], axis, stride_), &rows[index], stride_);
      }
      std::ranges::copy(next, axis);
      orthonormalize_last(axis, a, stride_);
    }
    orthonormalize_last(axis, a, stride_);
    double variance = 0, orthonormality_error = std::abs(compute_dot(axis, axis, stride_) - 1);
    for (size_t b = 0; b < a; ++b)
      orthonormality_error += std::abs(compute_dot(axis, &candidate_axes[b * stride_], stride_));
    for (size_t index = 0; index < rows.size(); index += stride_) {
      const double axis_component = compute_dot(&rows[index], axis, stride_);
      add_multiple(&rows[index], -axis_component, axis, stride_);
      variance += axis_component * axis_component;
    }
    // An axis fails this check when no variance is left to find. The bounds depend on the check.
    const bool is_orthonormal = orthonormality_error < 0x1p-40;
    if (a > 0 && (!is_orthonormal || variances.back() >= kMinVarianceRatio * variance))
      axes_.exact_dim = a;
    if (!is_orthonormal) break;
    variances.push_back(variance);
    context_.progress.poll();
  }
  candidate_axes.resize(axes_.exact_dim * stride_);
  axes_.exact_axes = std::move(candidate_axes);
  axes_.projection_dim = axes_.exact_dim + 1;
}

void PrincipalAxes::measure_covariance(std::span<const uint32_t> sample) {
  // Accumulates rows^T * rows in batches, which bounds the memory.
  constexpr size_t kBatchRows = 512;
  covariance_ = PanelMatrix(dim_, dim_);
  std::vector<float> sums(dim_ * stride_), columns(dim_ * kBatchRows);
  const PanelMatrix rows(kBatchRows, dim_);
  double max_squared_norm = 0;
  for (size_t first = 0; first < sample.size(); first += kBatchRows) {
    Scratch scratch;
    const auto batch = sample.subspan(first, std::min(kBatchRows, sample.size() - first));
    const TransformedVectors transformed(
        axes_, convert_rows(context_.kernels, context_.items.vectors, batch, scratch),
        VectorRole::kItems, 0, scratch);
    std::vector<double> squared_norms(batch.size());
    for (size_t i = 0; i < batch.size(); ++i) squared_norms[i] = transformed.norms(i).squared_norm;
    const std::vector<size_t> inliers = select_inliers(squared_norms);
    if (inliers.empty()) continue;
    // The sums are divided by the largest squared norm so far, so that they fit in float32.
    const double previous_max = max_squared_norm;
    for (const size_t i : inliers) max_squared_norm = std::max(max_squared_norm, squared_norms[i]);
    for (size_t i = 0; max_squared_norm > previous_max && i < dim_; ++i) {
      for (size_t j = 0; j < dim_; ++j)
        covariance_.at(i, j) *= static_cast<float>(previous_max / max_squared_norm);
    }
    const double multiplier = 1 / std::sqrt(max_squared_norm);
    for (size_t i = 0; i < inliers.size(); ++i) {
      for (size_t j = 0; j < dim_; ++j) {
        columns[j * kBatchRows + i] = rows.at(i, j) =
            static_cast<float>(transformed.remainder(inliers[i])[j] * multiplier);
      }
    }
    multiply({columns.data(), dim_, kBatchRows}, inliers.size(), rows, dim_,
             {sums.data(), dim_, stride_});
    for (size_t i = 0; i < dim_; ++i) {
      for (size_t j = 0; j < dim_; j += PanelMatrix::kWidth) {
        add_multiple(&covariance_.at(i, j), 1.0f, &sums[i * stride_ + j],
                     std::min(PanelMatrix::kWidth, dim_ - j));
      }
    }
  }
  float total = 0;
  for (size_t j = 0; j < dim_; ++j) total += covariance_.at(j, j);
  for (size_t j = 0; j < dim_; ++j) covariance_.at(j, j) += total > 0 ? kRidgeFraction * total : 1;
}

void PrincipalAxes::multiply(FloatMatrix left, size_t depth, const PanelMatrix& right,
                             size_t columns, FloatMatrix out) const {
  constexpr size_t kChunkRows = 24;
  context_.parallel_for(ceil_div(left.count, kChunkRows), [&](size_t chunk) {
    context_.kernels.layout.multiply(left.slice(chunk * kChunkRows, kChunkRows), depth, right,
                                     columns, out.slice(chunk * kChunkRows, kChunkRows));
  });
}

// Block Gram-Schmidt on the axes from `first` on. Each batch of axes gets two passes, because the
// second removes the rounding error that the first leaves.
void PrincipalAxes::orthonormalize(size_t first) {
  const size_t count = axis_rows_.size() / stride_;
  const PanelMatrix as_rows(count, dim_), transposed(dim_, count);
  const Buffer<float> axis_component(kBatchAxes * pad_dim(count)), components(kBatchAxes * stride_);
  for (size_t first_in_batch = 0, size; first_in_batch < count; first_in_batch += size) {
    size = std::min(kBatchAxes, (first_in_batch < first ? first : count) - first_in_batch);
    const FloatMatrix batch{&axis_rows_[first_in_batch * stride_], size, stride_},
        weights{axis_component.data(), size, pad_dim(count)};
    for (int pass = 0; first_in_batch >= first && pass < 2; ++pass) {
      if (first_in_batch > 0) {
        context_.kernels.layout.multiply(batch, dim_, transposed, first_in_batch, weights);
        context_.kernels.layout.multiply(weights, first_in_batch, as_rows, dim_,
                                         {components.data(), size, stride_});
        add_multiple(batch[0], -1.0f, components.data(), size * stride_);
      }
      for (size_t i = 0; i < size; ++i) orthonormalize_last(batch[i], i, stride_);
    }
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = 0; j < dim_; ++j)
        as_rows.at(first_in_batch + i, j) = transposed.at(j, first_in_batch + i) = batch[i][j];
    }
    context_.progress.poll();
  }
}

// The Frobenius norm of A * A^T - I in float64, where the rows of A are the rotated axes. It bounds
// their distance from exactly orthonormal axes.
double PrincipalAxes::measure_orthonormality_error() const {
  const Vectors axes{axis_rows_.data(), Format::kFloat32, axis_rows_.size() / stride_, stride_};
  const MetricKernels dot_kernels = context_.kernels.get_metric_kernels(kDotMetric.measure);
  constexpr size_t kChunkRows = 16;
  std::vector<double> squared_errors(ceil_div(axes.rows, kChunkRows));
  const std::vector<uint32_t> all_rows = sample_rows(axes.rows, axes.rows);
  context_.parallel_for(squared_errors.size(), [&](size_t chunk) {
    Scratch scratch;
    const size_t first = chunk * kChunkRows, size = std::min(kChunkRows, axes.rows - first);
    const Float64Vectors converted =
        convert_rows(context_.kernels, axes, std::span(all_rows).subspan(first, size), scratch);
    float* float_scratch = scratch.allocate<float>(count_scratch_floats(stride_));
    double products[kChunkRows * kBlockRows];
    for (size_t start = 0; start < first + size; start += kBlockRows) {
      const size_t count = std::min(kBlockRows, first + size - start);
      dot_kernels.score_rows(axes, {&all_rows[start], count, count}, converted, products,
                             float_scratch);
      for (size_t i = 0; i < size * count; ++i) {
        const double deviation =
            products[i / count * kBlockRows + i % count] - (first + i / count == start + i % count);
        squared_errors[chunk] += 2 * deviation * deviation;  // Counts the symmetric entry too.
      }
    }
  });
  double total = 0;
  for (const double squared_error : squared_errors) total += squared_error;
  return std::sqrt(total) + static_cast<double>(axes.rows) * bound_float64_error(dim_);
}

PanelMatrix PrincipalAxes::copy_as_columns(size_t count) const {
  PanelMatrix columns(dim_, count);
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < dim_; ++j) columns.at(j, i) = axis_rows_[i * stride_ + j];
  }
  return columns;
}

void PrincipalAxes::extend(size_t columns) {
  const size_t first = axis_rows_.size() / stride_;
  if (columns <= first) return;
  axis_rows_.resize(columns * stride_);
  const FloatMatrix new_axes{&axis_rows_[first * stride_], columns - first, stride_};
  fill_random(new_axes.values, new_axes.count, dim_);
  std::vector<float> images(new_axes.count * stride_);
  for (int round = 0; round < kRounds; ++round) {
    multiply(new_axes, dim_, covariance_, dim_, {images.data(), new_axes.count, stride_});
    std::ranges::copy(images, new_axes.values);
    orthonormalize(first);
  }
  set_rotation();
}

void PrincipalAxes::set_rotation() {
  const size_t columns = axis_rows_.size() / stride_;
  axes_.rotation = copy_as_columns(columns);
  // A coordinate is rounded within each segment of its sum and between segments, and y' was already
  // rounded to float32.
  const auto sum_length = static_cast<double>(PanelMatrix::kSegmentLength +
                                              ceil_div(dim_, PanelMatrix::kSegmentLength) + 2);
  const double rotation_error =
      1.01 * std::sqrt(static_cast<double>(columns)) * sum_length * 0x1p-24;
  axes_.error = std::max(axes_.error, measure_orthonormality_error() + rotation_error + 0x1p-22);
}

Axes PrincipalAxes::release(std::span<const size_t> level_boundaries) {
  if (level_boundaries.empty()) return std::move(axes_);
  std::vector<float> mixed(level_boundaries.back() * stride_);
  for (size_t first_axis = 0; const size_t end : level_boundaries) {
    // Mixes the axes of one level with a DCT-IV, which is orthogonal and equalizes their variances.
    const size_t width = end - first_axis;
    const auto size = static_cast<double>(width);
    std::vector<float> cosines(8 * width), weights(width * width);
    for (size_t i = 0; i < cosines.size(); ++i) {
      cosines[i] = static_cast<float>(
          std::sqrt(2 / size) * std::cos(std::numbers::pi * static_cast<double>(i) / (4 * size)));
    }
    const PanelMatrix level(width, dim_);
    for (size_t i = 0; i < width; ++i) {
      for (size_t j = 0; j < width; ++j)
        weights[i * width + j] = cosines[(2 * i + 1) * (2 * j + 1) % cosines.size()];
      for (size_t j = 0; j < dim_; ++j) level.at(i, j) = axis_rows_[(first_axis + i) * stride_ + j];
    }
    multiply({weights.data(), width, width}, width, level, dim_,
             {&mixed[first_axis * stride_], width, stride_});
    first_axis = end;
  }
  axis_rows_.swap(mixed);
  set_rotation();
  return std::move(axes_);
}

}  // namespace exactknn
