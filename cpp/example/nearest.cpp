// Finds the three nearest neighbors of one of 10,000 random vectors.
#include <exactknn/search.h>

#include <cinttypes>
#include <cstdio>
#include <random>

int main() {
  constexpr size_t kRows = 10000, kDim = 64, kK = 3;
  std::mt19937 generator(0);
  std::normal_distribution<float> normal;
  std::vector<float> values(kRows * kDim);
  for (float& value : values) value = normal(generator);

  using namespace exactknn;
  const Vectors vectors{values.data(), Format::kFloat32, kRows, kDim};
  Codes codes(vectors, Measure::kL2, kRows);
  codes.store(vectors, values.data(), 0);

  const Vectors query{vectors.row(42), Format::kFloat32, 1, kDim};
  Options options;
  options.threads = 2;
  int64_t ids[kK];
  double distances[kK];
  top_k({vectors, Measure::kL2, &codes}, query, kK, ids, distances, options);

  for (size_t i = 0; i < kK; ++i) std::printf("%" PRId64 " at %.3f\n", ids[i], distances[i]);
  return ids[0] == 42 ? 0 : 1;
}
