// Plans a search, divides it into query batches and chunks of rows, and runs them on the workers.
#pragma once

#include "reduce/reduction.h"

namespace exactknn {

void run_search(const SearchContext& context, const ReductionSpec& spec);

}  // namespace exactknn
