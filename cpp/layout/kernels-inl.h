// The kernels of the layout. LayoutKernels, in layout_data.h, documents them.
#pragma once

#include "codes/query-inl.h"
#include "layout/layout_data.h"
#include "simd/multiply-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline LayoutKernels::SquaredNorms center_vector(const Axes& axes, const double* vector,
                                                 double multiplier, float* exact_coordinates,
                                                 float* remainder, double* y) {
  const size_t padded_dim = pad_dim(axes.dim());
  const double* center = axes.center.data();
  F64 squared_norms{};
  for (size_t j = 0; j < padded_dim; j += kDoubleLanes) {
    const F64 value = load<F64>(vector + j) * multiplier - load<F64>(center + j);
    store(y + j, value);
    squared_norms += value * value;
  }
  const double total = reduce_sum(squared_norms);
  for (size_t a = 0; a * padded_dim < axes.exact_axes.size(); ++a) {
    const double* axis = &axes.exact_axes[a * padded_dim];
    F64 products{};
    for (size_t j = 0; j < padded_dim; j += kDoubleLanes)
      products += load<F64>(y + j) * load<F64>(axis + j);
    const double axis_component = reduce_sum(products);
    squared_norms = F64{};
    for (size_t j = 0; j < padded_dim; j += kDoubleLanes) {
      const F64 value = load<F64>(y + j) - axis_component * load<F64>(axis + j);
      store(y + j, value);
      squared_norms += value * value;
    }
    store(exact_coordinates + a, narrow_to_float(splat<F64>(axis_component), F64{})[0]);
  }
  write_floats(y, 1, axes.dim(), remainder);
  return {total, axes.exact_axes.empty() ? total : reduce_sum(squared_norms)};
}

// Compares a query's projection with kLanes children of a node. With kProducts, `box` is the
// largest inner product with any point of a child's box, and `center` is the inner product with its
// center. Otherwise they are the squared distances to the box and to the center.
struct ChildBounds {
  F32 box{}, center{};

  template <bool kProducts>
  static EXACTKNN_INLINE ChildBounds compute(Tree::Node node, size_t child,
                                             const float* projection) {
    ChildBounds sums;
    for (size_t j = 0; j < node.dim; ++j) {
      const F32 value = splat<F32>(projection[j]), centers = load<F32>(node.centers(j) + child);
      const F32 minima = load<F32>(node.minima(j) + child),
                maxima = load<F32>(node.maxima(j) + child);
      if constexpr (kProducts) {
        sums.box += vector_max(value * minima, value * maxima);
        sums.center = multiply_add(value, centers, sums.center);
      } else {
        const F32 box_distance = value - vector_max(minima, vector_min(value, maxima)),
                  difference = value - centers;
        sums.box = multiply_add(box_distance, box_distance, sums.box);
        sums.center = multiply_add(difference, difference, sums.center);
      }
    }
    return sums;
  }
};

inline void test_children(Tree::Node node, FloatMatrix projections, const TreeThreshold* thresholds,
                          std::span<const uint16_t> queries, uint16_t* child_masks) {
  for (const uint16_t q : queries) {
    const TreeThreshold query = thresholds[q];
    const F32 threshold = splat<F32>(query.value);
    unsigned bits = 0;
    for (size_t child = 0; child < Tree::kFanOut; child += kLanes) {
      const F32 radii = load<F32>(node.radii() + child);
      if (node.uses_products) {
        const ChildBounds sums = ChildBounds::compute<true>(node, child, projections[q]);
        const F32 max_product = vector_min(sums.box, sums.center + query.norm * radii);
        bits |= compare_ge(max_product + query.error_margin * load<F32>(node.norms() + child),
                           threshold)
                << child;
      } else {
        const ChildBounds sums = ChildBounds::compute<false>(node, child, projections[q]);
        bits |= (compare_ge(threshold * threshold, sums.box) &
                 compare_ge((threshold + radii) * (threshold + radii), sums.center))
                << child;
      }
    }
    *child_masks++ = static_cast<uint16_t>(bits);
  }
}

inline void compute_affinities(Tree::Node node, const float* projection, bool uses_boxes,
                               float* out) {
  constexpr float kBoxWeight = 1e4f;
  for (size_t child = 0; child < Tree::kFanOut; child += kLanes) {
    // After inlining, a branch that uses only `center` does not load the boxes.
    if (node.uses_products) {
      store(out + child, ChildBounds::compute<true>(node, child, projection).center);
    } else if (!uses_boxes) {
      store(out + child, -ChildBounds::compute<false>(node, child, projection).center);
    } else {
      const ChildBounds sums = ChildBounds::compute<false>(node, child, projection);
      store(out + child, -(sums.center + kBoxWeight * sums.box));
    }
  }
}

inline constexpr LayoutKernels kLayoutKernels = {center_vector, multiply<Factors::kFloats>,
                                                 compute_squared_norm<float>, test_children,
                                                 compute_affinities};

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
