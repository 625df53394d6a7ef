#include "driver/driver.h"

#include "driver/scan.h"

namespace exactknn {
namespace {

// A symmetric search screens the pairs within a phase twice, so 24 phases cover 52% of all pairs.
constexpr size_t kSymmetricPhaseCount = 24, kMaxPhaseQueries = 1 << 16;

void run_workers(const SharedScanState& search, std::function<bool(bool)> step) {
  Progress& progress = search.context.progress;
  run_job({search.plan.thread_count, std::move(step), [&] { progress.poll(); },
           [&] { progress.cancel(); }});
}

// Scans for one batch, and outputs its results. If the plan splits the items, each pool worker
// joins with a Scan of its own, and takes chunks from the same pipeline as the calling thread's.
void scan_batch(const SharedScanState& search, const QueryBatch& batch) {
  ScanPipeline pipeline(search, batch);
  Scan leader(search, batch, pipeline, nullptr);
  if (!search.plan.splits_items()) return leader.run(true);

  run_workers(search, [&](bool is_pool_worker) {
    if (!is_pool_worker) {
      leader.run(false);
    } else if (!pipeline.is_exhausted()) {
      Scan(search, batch, pipeline, &leader).run(false);
    }
    return false;
  });
  leader.output_results();
}

// Scans the positions from `first_position` on, for entries [first, end) of the query order.
void scan_queries(const SharedScanState& search, size_t first, size_t end, size_t first_position) {
  if (first == end) return;
  const PreparedPlan& plan = search.plan;
  const size_t batch_size = plan.get_batch_size(end - first);
  std::atomic<size_t> next_query = first;
  const auto scan_batches = [&](bool) {
    for (size_t start; (start = next_query.fetch_add(batch_size)) < end &&
                       !search.context.progress.is_cancelled();) {
      const size_t start_position = search.spec.coverage == PairCoverage::kUpperTriangle
                                        ? (*plan.order.query_order)[start].position
                                        : first_position;
      scan_batch(search, QueryBatch(search.context, plan.order, start,
                                    std::min(batch_size, end - start), start_position));
    }
    return false;
  };
  if (plan.splits_items() || plan.thread_count == 1) {
    scan_batches(false);
  } else {
    run_workers(search, scan_batches);
  }
}

// Runs a symmetric search (see reduce/symmetric.h). The phases take the queries from the last
// position to the first, and each phase scans only its own positions and the later ones.
void scan_in_phases(const SharedScanState& search) {
  const std::span<const ScheduledQuery> queries = *search.plan.order.query_order;
  const size_t phase_size =
      std::min(ceil_div(queries.size(), kSymmetricPhaseCount), kMaxPhaseQueries);
  for (size_t end = queries.size(), first; end > 0; end = first) {
    first = end - std::min(phase_size, end);
    scan_queries(search, first, end, queries[first].position);
    search.spec.finish_phase(queries.subspan(first, end - first));
  }
}

}  // namespace

void run_search(const SearchContext& context, const ReductionSpec& spec) {
  if (context.queries.count == 0) return;
  const PreparedPlan plan(context, spec);
  PlanRecorder recorder(context, plan);
  const SharedScanState search{context, spec, plan, recorder};
  if (spec.coverage == PairCoverage::kSymmetric) {
    scan_in_phases(search);
  } else {
    const std::optional<QueryOrder>& query_order = plan.order.query_order;
    scan_queries(search, 0, query_order ? query_order->size() : context.queries.count, 0);
  }
  recorder.publish();
}

}  // namespace exactknn
