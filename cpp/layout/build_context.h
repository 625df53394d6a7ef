// The inputs that every step of building a layout shares.
#pragma once

#include "exactknn/items.h"
#include "metrics/metric.h"
#include "platform/execution_context.h"

namespace exactknn {

struct BuildContext : ExecutionContext {
  BuildContext(const Items& source_items, int thread_limit, const Kernels& selected_kernels,
               const ProgressCallback& progress_callback)
      : ExecutionContext(thread_limit, selected_kernels, progress_callback),
        items(source_items),
        metric(get_metric(items.measure)) {}

  const Items& items;
  const Metric& metric;
};

}  // namespace exactknn
