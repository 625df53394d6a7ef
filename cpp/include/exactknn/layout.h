// A reordered, rotated and quantized form of a matrix that lets a search skip most of its rows.
// Like Codes, it is derived from the vectors, and changes the speed of a search but never its
// result. build_layout in search.h creates one, and docs/architecture.md describes it.
#pragma once

#include <memory>

#include "exactknn/codes.h"

namespace exactknn {

struct LayoutData;

class Layout {
 public:
  explicit Layout(std::unique_ptr<const LayoutData> data);
  ~Layout();

  size_t rows() const;
  size_t bytes() const;

  // If the layout encodes every dimension, the plain codes of its rows are redundant. This then
  // returns empty codes, configured like `codes`, for the rows from rows() on. Otherwise it returns
  // null, and `codes` are still needed.
  std::unique_ptr<Codes> create_tail_codes(const Codes& codes) const;

  const LayoutData& data() const { return *data_; }

 private:
  std::unique_ptr<const LayoutData> data_;
};

}  // namespace exactknn
