// The quantized codes of a matrix: a cache, derived from the vectors, that makes searches fast.
#pragma once

#include <memory>

#include "exactknn/vectors.h"

namespace exactknn {

class Codes {
 public:
  // Empty codes for up to `capacity` rows, centered on `sample`. The sample affects speed, but
  // never results.
  Codes(const Vectors& sample, Measure measure, size_t capacity,
        const Kernels& kernels = get_kernels());
  // Empty codes, configured like `other`, for the rows from `first_row` on. They are for use with a
  // Layout that covers the earlier rows.
  Codes(const Codes& other, size_t first_row);
  ~Codes();

  // Copies `source` into `matrix` from row `start` on, unless it is there already, and encodes it.
  // Rows must be stored in order. The rows before `start` may be searched concurrently. Returns
  // whether a row may be invalid: not finite, or with a largest magnitude outside 2^-200 to 2^200.
  bool store(const Vectors& source, void* matrix, size_t start, int threads = 1);

  // The size of the codes of the first `row_count` rows.
  size_t bytes(size_t row_count) const;

  struct Contents;
  explicit Codes(std::unique_ptr<Contents> contents);
  const Contents& contents() const { return *contents_; }

 private:
  std::unique_ptr<Contents> contents_;
};

}  // namespace exactknn
