// The collection that a search runs on.
#pragma once

#include "exactknn/codes.h"
#include "exactknn/layout.h"
#include "exactknn/vectors.h"

namespace exactknn {

// Owns nothing: every pointer must stay valid for the duration of a call.
struct Items {
  Vectors vectors;
  Measure measure = Measure::kCosine;
  const Codes* codes = nullptr;  // If null, large batches encode the rows during the search.
  const int64_t* ids = nullptr;  // If null, a row's id is its index. Live rows have unique ids.
  // Row r is removed if 0 < tombstones[r] <= removal_count. Another thread may write values above
  // removal_count during a search.
  const uint32_t* tombstones = nullptr;
  uint32_t removal_count = 0;
  const Layout* layout = nullptr;  // Covers the first layout->rows() rows. Requires `codes`.

  int64_t get_id(size_t row) const { return ids ? ids[row] : static_cast<int64_t>(row); }
};

}  // namespace exactknn
