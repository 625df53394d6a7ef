// Runs a top-k search with the reduction that the planner selects.
#pragma once

#include "scan/search_context.h"

namespace exactknn {

// The output arrays of a top-k search, as [query][k].
struct TopKOutput {
  size_t k;
  int64_t* ids;
  double* scores;
};

void run_top_k(const SearchContext& context, const TopKOutput& out);

}  // namespace exactknn
