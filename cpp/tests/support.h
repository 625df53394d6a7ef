// Shared code of the core's tests: seeded matrices, a scalar oracle, and assertions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>

#include "exactknn/search.h"
#include "metrics/metric.h"

namespace exactknn::test {

inline constexpr Measure kMeasures[] = {Measure::kCosine, Measure::kDot, Measure::kL2};
static_assert(!find_metric(static_cast<Measure>(std::size(kMeasures))), "kMeasures omits a metric");

inline std::string get_name(Measure measure) { return std::string(get_metric(measure).name); }

// The oracle's own definition of a metric. It shares nothing with metrics/metric.h.
struct OracleMetric {
  bool is_distance, normalizes;
};

inline OracleMetric get_oracle_metric(Measure measure) {
  switch (measure) {
    case Measure::kCosine:
      return {.is_distance = false, .normalizes = true};
    case Measure::kDot:
      return {.is_distance = false, .normalizes = false};
    case Measure::kL2:
      return {.is_distance = true, .normalizes = false};
  }
  std::abort();
}

inline void expect(bool condition, const std::string& message) {
  if (condition) return;
  std::fprintf(stderr, "FAILED: %s\n", message.c_str());
  std::_Exit(1);
}

inline double draw_normal() {
  thread_local std::mt19937_64 generator(1);
  return std::normal_distribution<double>()(generator);
}

template <class T>
struct Matrix {
  Matrix(size_t rows_, size_t dim_, const std::function<double(size_t, size_t)>& value)
      : rows(rows_), dim(dim_), values(rows * dim) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(value(i / dim, i % dim));
  }

  const T* row(size_t r) const { return values.data() + r * dim; }

  Vectors view(size_t first = 0, size_t count = SIZE_MAX) const {
    const Format format = sizeof(T) == 8   ? Format::kFloat64
                          : sizeof(T) == 4 ? Format::kFloat32
                                           : Format::kInt8;
    return {row(first), format, std::min(count, rows - first), dim};
  }

  size_t rows, dim;
  std::vector<T> values;
};

// The documented score, negated for a distance, and -inf in place of NaN.
template <class Q, class X>
double compute_signed_score(const Q* query, const X* item, size_t dim, Measure measure) {
  const auto sum = [&](auto term) {
    double s[8] = {};
    for (size_t j = 0; j < dim; ++j) s[j % 8] += term(double(query[j]), double(item[j]));
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
  };
  double value = get_oracle_metric(measure).is_distance
                     ? -std::sqrt(sum([](double q, double x) { return (q - x) * (q - x); }))
                     : sum([](double q, double x) { return q * x; });
  if (get_oracle_metric(measure).normalizes) {
    value /= std::sqrt(sum([](double q, double) { return q * q; }) *
                       sum([](double, double x) { return x * x; }));
  }
  if (!std::isfinite(value)) return -INFINITY;
  return get_oracle_metric(measure).normalizes ? std::clamp(value, -1.0, 1.0) : value;
}

// Every row with its signed score, best first.
template <class Q, class X>
std::vector<Match> compute_ranking(const Q* query, const Matrix<X>& items, Measure measure) {
  std::vector<Match> all;
  for (size_t r = 0; r < items.rows; ++r) {
    all.push_back(
        {compute_signed_score(query, items.row(r), items.dim, measure), static_cast<int64_t>(r)});
  }
  std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.score > b.score; });
  return all;
}

inline void expect_match(Match found, Match expected, Measure measure, const std::string& label) {
  const double found_signed_score = std::isnan(found.score)                  ? -INFINITY
                                    : get_oracle_metric(measure).is_distance ? -found.score
                                                                             : found.score;
  if (found.id == expected.id && found_signed_score == expected.score) return;
  char text[200];
  std::snprintf(text, sizeof text, ": got id %lld at %a, expected id %lld at %a",
                static_cast<long long>(found.id), found_signed_score,
                static_cast<long long>(expected.id), expected.score);
  expect(false, label + text);
}

}  // namespace exactknn::test
