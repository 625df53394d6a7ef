// Finds the connected components of the pairs within a threshold, with a union-find that all
// workers share.
#pragma once

#include "reduce/self_join.h"

namespace exactknn {

// A lock-free union-find. A row's parent always has a smaller id, so no race can create a cycle,
// and the root of a set has its smallest id.
class DisjointSets {
 public:
  explicit DisjointSets(const Items& items) : items_(items), parents_(items.vectors.rows) {
    for (uint32_t row = 0; row < parents_.size(); ++row) parents_[row].store(row, kRelaxed);
  }

  uint32_t find_root(uint32_t row) {
    for (uint32_t parent; (parent = parents_[row].load(kRelaxed)) != row;) {
      const uint32_t grandparent = parents_[parent].load(kRelaxed);
      if (grandparent != parent) parents_[row].store(grandparent, kRelaxed);
      row = grandparent;
    }
    return row;
  }

  void unite(uint32_t a, uint32_t b) {
    while ((a = find_root(a)) != (b = find_root(b))) {
      if (std::pair(items_.get_id(a), a) < std::pair(items_.get_id(b), b)) std::swap(a, b);
      if (uint32_t expected = a; parents_[a].compare_exchange_weak(expected, b, kRelaxed)) return;
    }
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  const Items& items_;
  std::vector<std::atomic<uint32_t>> parents_;
};

class ComponentsReduction final : public SelfJoinReduction {
 public:
  struct Params {
    double score_threshold;
    DisjointSets sets;
  };

  static ReductionSpec create_spec(Params& params) {
    return describe_join<ComponentsReduction>(ReductionKind::kComponents, params);
  }

  ComponentsReduction(const WorkerContext& worker, Params& params)
      : SelfJoinReduction(worker, params.score_threshold), sets_(params.sets) {}

 private:
  void add_pair(uint32_t row, uint32_t other_row) override { sets_.unite(row, other_row); }
  bool is_redundant_pair(uint32_t row, uint32_t other_row) override {
    return sets_.find_root(row) == sets_.find_root(other_row);
  }

  DisjointSets& sets_;
};

}  // namespace exactknn
