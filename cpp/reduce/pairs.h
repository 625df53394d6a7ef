// Finds every pair of items within a threshold, sorted by their ids.
//
// During the scan a pair is stored as two 32-bit rows, a third of its size in the output.
// Afterwards the pairs are grouped by their lower id, with a counting sort, and only then scored.
#pragma once

#include <numeric>

#include "reduce/self_join.h"
#include "scan/pair_scorer.h"

namespace exactknn {

// The pairs that all workers have found.
class EdgeList {
 public:
  struct Edge {
    uint32_t lower, higher;  // The two rows, ordered by id.
  };

  // Thread-safe. It copies `edges`, which leaves no unused capacity.
  void append(const std::vector<Edge>& edges) {
    std::vector<Edge> copy(edges);
    const std::lock_guard lock(mutex_);
    buffers_.push_back(std::move(copy));
  }

  size_t size() const {
    size_t count = 0;
    for (const std::vector<Edge>& buffer : buffers_) count += buffer.size();
    return count;
  }

  // Writes the ids and scores of all size() pairs, sorted by (i, j), and frees the buffers.
  void write_sorted(const SearchContext& context, PairArrays out) {
    const size_t count = size();
    group_by_lower_id(context, out);
    sort_and_score(context, count, out);
  }

 private:
  template <class T, class KeyFunction>
  static void sort_with_polling(const SearchContext& context, std::span<T> values,
                                const KeyFunction& get_sort_key) {
    size_t comparisons = 0;
    const auto less = [&](T a, T b) {
      if (++comparisons % (1 << 18) == 0) context.progress.poll();
      return get_sort_key(a) < get_sort_key(b);
    };
    if (!std::is_sorted(values.begin(), values.end(), less))
      std::sort(values.begin(), values.end(), less);
  }

  // Writes the rows of each pair to out.i and out.j, sorted by the id of the row in out.i.
  void group_by_lower_id(const SearchContext& context, PairArrays out) {
    std::vector<size_t> offsets(context.items.vectors.rows);
    for (const std::vector<Edge>& buffer : buffers_) {
      for (const Edge edge : buffer) ++offsets[edge.lower];
      context.progress.poll();
    }
    std::vector<uint32_t> rows;
    for (uint32_t row = 0; row < offsets.size(); ++row) {
      if (offsets[row]) rows.push_back(row);
    }
    sort_with_polling(context, std::span(rows),
                      [&](uint32_t row) { return context.items.get_id(row); });
    size_t start = 0;
    for (const uint32_t row : rows) {
      std::fill_n(out.i + start, offsets[row], row);
      start += std::exchange(offsets[row], start);
      if (row % 256 == 0) context.progress.poll();
    }
    for (std::vector<Edge>& buffer : buffers_) {
      for (const Edge edge : std::exchange(buffer, {})) out.j[offsets[edge.lower]++] = edge.higher;
      context.progress.poll();
    }
  }

  // Sorts each run of equal out.i by the id of out.j, scores the pairs, and replaces rows by ids.
  static void sort_and_score(const SearchContext& context, size_t count, PairArrays out) {
    const size_t chunk_size = ceil_div(size_t{1} << 20, context.items.vectors.dim + 64);
    std::vector<size_t> chunk_starts{0};  // No chunk splits a run.
    while (chunk_starts.back() < count) {
      size_t end = std::min(chunk_starts.back() + chunk_size, count);
      while (end < count && out.i[end] == out.i[end - 1]) ++end;
      chunk_starts.push_back(end);
    }
    const auto get_id = [&](int64_t row) { return context.items.get_id(static_cast<size_t>(row)); };
    context.parallel_for(chunk_starts.size() - 1, [&](size_t chunk) {
      PairScorer scorer(context);
      for (size_t index = chunk_starts[chunk], end = index; index < chunk_starts[chunk + 1];
           ++index) {
        if (index == end) {
          while (end < chunk_starts[chunk + 1] && out.i[end] == out.i[index]) ++end;
          sort_with_polling(context, std::span(out.j + index, out.j + end), get_id);
        }
        scorer.add(static_cast<size_t>(out.i[index]), static_cast<uint32_t>(out.j[index]),
                   out.scores + index);
        out.i[index] = get_id(out.i[index]), out.j[index] = get_id(out.j[index]);
      }
      scorer.flush();
    });
  }

  std::vector<std::vector<Edge>> buffers_;
  std::mutex mutex_;
};

class PairsReduction final : public SelfJoinReduction {
 public:
  struct Params {
    double score_threshold;
    size_t max_results;
    EdgeList edges = {};
  };

  static ReductionSpec create_spec(Params& params) {
    return describe_join<PairsReduction>(ReductionKind::kPairs, params);
  }

  PairsReduction(const WorkerContext& worker, Params& params)
      : SelfJoinReduction(worker, params.score_threshold), params_(params) {}

  void merge_results(size_t q) override {
    if (q + 1 == batch_.count) flush_edges();
  }

 private:
  static constexpr size_t kBufferEdges = 1 << 16;

  void add_pair(uint32_t row, uint32_t other_row) override {
    const bool is_ascending = context_.items.get_id(row) < context_.items.get_id(other_row);
    buffer_.push_back({is_ascending ? row : other_row, is_ascending ? other_row : row});
    if (buffer_.size() == kBufferEdges) flush_edges();
  }

  void flush_edges() {
    if (buffer_.empty()) return;
    context_.count_results(buffer_.size(), params_.max_results);
    params_.edges.append(buffer_);
    buffer_.clear();
  }

  Params& params_;
  std::vector<EdgeList::Edge> buffer_;
};

}  // namespace exactknn
