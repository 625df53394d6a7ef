// Orders rows so that each block holds rows that are near each other.
#pragma once

#include "layout/axes.h"
#include "platform/execution_context.h"

namespace exactknn {

// Reorders `rows`, which are indices into `projections`, by recursive bisection. Each first part
// has a power-of-two number of blocks, so every node of the tree is one of the parts.
void order_rows(const ExecutionContext& context, const Axes& axes, FloatMatrix projections,
                std::span<uint32_t> rows);

}  // namespace exactknn
