// The row source of a layout. Each query first scans its seed blocks, the few that are nearest to
// it, which give it a tight threshold at once. The batch then traverses the tree together, and a
// query skips every subtree whose bounds do not reach its threshold.
#include <bit>
#include <numeric>

#include "layout/layout_data.h"
#include "sources/sources.h"

namespace exactknn {
namespace {

constexpr size_t kFanOut = Tree::kFanOut;
// In many dimensions, a query's neighbors are spread over several blocks.
constexpr size_t kMinRotatedSeedBlocks = 6;

class TreeSource final : public RowSource {
 public:
  TreeSource(const SourceSetup& setup, bool prunes)
      : setup_(setup),
        layout_(setup.context.items.layout->data()),
        tree_(layout_.tree),
        queries_(*setup.batch.transformed),
        first_block_(setup.first / kBlockRows),
        prunes_(prunes),
        seeds_per_query_(select_seed_count()),
        seed_blocks_(setup.batch.count * seeds_per_query_, kNoBlock),
        chunk_nodes_(setup.is_shared || !prunes_
                         ? std::clamp<size_t>(tree_.node_count(0) / 16, 1,
                                              setup.batch.count > 64 ? 1 : kMaxTasks / kFanOut)
                         : 0),
        is_backward_(chunk_nodes_ && is_backward_pass()) {}

  size_t seed_task_count() const override {
    return seeds_per_query_ > 0 ? ceil_div(setup_.batch.count, queries_per_seed_task()) : 0;
  }

  void run_seed_task(size_t seed_task, BlockConsumer& consumer) override {
    const size_t first = seed_task * queries_per_seed_task(),
                 end = std::min(first + queries_per_seed_task(), setup_.batch.count);
    for (size_t q = first; q < end; ++q) {
      const uint32_t own_position = setup_.batch.own_position(q);
      if (seeds_per_query_ == 1 && own_position >= setup_.first && own_position < setup_.end) {
        seed_blocks_[q] = own_position / kBlockRows;
      } else {
        tree_.find_nearest_blocks(queries_.projection(q), first_block_,
                                  {&seed_blocks_[q * seeds_per_query_], seeds_per_query_});
      }
    }
    // The nearest block goes first, so that its threshold prunes rows of the other seed blocks.
    add_seed_blocks(first, end, 0, 1, consumer);
    if (seeds_per_query_ > 1) add_seed_blocks(first, end, 1, seeds_per_query_, consumer);
    consumer.tighten_thresholds(first, end);
  }

  // A chunk is a range of the nodes of tree level 0. If the only worker prunes, the whole tree is
  // one chunk, so that it also prunes at the upper levels.
  size_t chunk_count() const override {
    return chunk_nodes_ ? ceil_div(tree_.node_count(0) - first_block_ / kFanOut, chunk_nodes_) : 1;
  }

  void enumerate_chunk(size_t chunk, BlockConsumer& consumer) const override {
    const size_t count = setup_.batch.count;
    uint16_t all_queries[kMaxBatchQueries];
    TreeThreshold tree_thresholds[kMaxBatchQueries];
    double thresholds[kMaxBatchQueries];
    std::iota(all_queries, all_queries + count, uint16_t{0});
    std::fill_n(thresholds, count, std::nan(""));
    const TraversalState state{consumer, tree_thresholds, thresholds};
    if (!chunk_nodes_) return descend(tree_.level_count() - 1, 0, {all_queries, count}, state);
    const size_t first =
        first_block_ / kFanOut + (is_backward_ ? chunk_count() - 1 - chunk : chunk) * chunk_nodes_;
    for (size_t index = first; index < std::min(first + chunk_nodes_, tree_.node_count(0));
         ++index) {
      descend(0, index, {all_queries, count}, state);
    }
  }

 private:
  static constexpr uint32_t kNoBlock = UINT32_MAX;

  struct TraversalState {
    BlockConsumer& consumer;
    TreeThreshold* tree_thresholds;
    double* thresholds;  // The thresholds that `tree_thresholds` were computed from.
  };

  size_t select_seed_count() const {
    if (setup_.seed_row_count == 0) return 0;
    const size_t min_count = layout_.axes.is_rotated() ? kMinRotatedSeedBlocks : 1;
    return std::clamp(ceil_div(3 * setup_.seed_row_count / 2, kBlockRows), min_count,
                      Tree::kMaxNearestBlocks);
  }

  void add_block(size_t block, std::span<const uint16_t> queries, BlockConsumer& consumer) const {
    const uint64_t row_mask = make_range_mask(block, setup_.first, setup_.end);
    const LayoutData::DuplicateBlock duplicates =
        layout_.duplicates.empty() ? LayoutData::DuplicateBlock{} : layout_.duplicates[block];
    if (duplicates.representative == duplicates.kNone)
      return consumer.add_block(block, row_mask, queries);

    consumer.add_duplicates(block, row_mask, queries, duplicates.representative, duplicates.min_id);
  }

  size_t queries_per_seed_task() const {
    return setup_.is_shared ? ceil_div(setup_.batch.count, 8) : setup_.batch.count;
  }

  void add_seed_blocks(size_t first_query, size_t end_query, size_t first, size_t end,
                       BlockConsumer& consumer) const {
    // The block in the high bits, and the query in the low 16.
    std::vector<uint64_t> block_query_pairs;
    block_query_pairs.reserve((end_query - first_query) * (end - first));
    for (size_t q = first_query; q < end_query; ++q) {
      for (size_t i = q * seeds_per_query_ + first;
           i < q * seeds_per_query_ + end && seed_blocks_[i] != kNoBlock; ++i) {
        block_query_pairs.push_back(uint64_t{seed_blocks_[i]} << 16 | q);
      }
    }
    if (!std::ranges::is_sorted(block_query_pairs)) std::ranges::sort(block_query_pairs);
    uint16_t queries[kMaxBatchQueries];
    for (size_t i = 0; i < block_query_pairs.size();) {
      const size_t block = block_query_pairs[i] >> 16;
      size_t count = 0;
      for (; i < block_query_pairs.size() && block_query_pairs[i] >> 16 == block; ++i)
        queries[count++] = static_cast<uint16_t>(block_query_pairs[i]);
      add_block(block, {queries, count}, consumer);
    }
    consumer.flush();
  }

  // Writes for each query a mask of the children that it must visit, without its seed blocks, which
  // it has already scanned. Returns the union of the masks.
  unsigned select_children(size_t tree_level, size_t index, std::span<const uint16_t> queries,
                           const TraversalState& state, uint16_t* child_masks) const {
    if (prunes_) {
      const double* thresholds = state.consumer.thresholds();
      for (const uint16_t q : queries) {
        if (thresholds[q] != state.thresholds[q])
          state.tree_thresholds[q] = compute_tree_threshold(layout_.axes, queries_.norms(q),
                                                            state.thresholds[q] = thresholds[q]);
      }
      setup_.context.kernels.layout.test_children(tree_.node(tree_level, index),
                                                  queries_.projections(), state.tree_thresholds,
                                                  queries, child_masks);
    } else {
      std::fill_n(child_masks, queries.size(), uint16_t{0xffff});
    }
    unsigned combined_mask = 0;
    for (size_t i = 0; i < queries.size(); ++i) {
      for (const uint32_t seed_block :
           std::span(seed_blocks_)
               .subspan(queries[i] * seeds_per_query_, tree_level == 0 ? seeds_per_query_ : 0)) {
        child_masks[i] &= static_cast<uint16_t>(
            ~(unsigned{seed_block / kFanOut == index} << seed_block % kFanOut));
      }
      combined_mask |= child_masks[i];
    }
    return combined_mask & tree_.get_child_mask(tree_level, index, first_block_);
  }

  void descend(size_t tree_level, size_t index, std::span<const uint16_t> queries,
               const TraversalState& state) const {
    uint16_t child_masks[kMaxBatchQueries], child_queries[kMaxBatchQueries + 1];
    unsigned remaining_children = select_children(tree_level, index, queries, state, child_masks);
    // While thresholds can rise, the nearest child goes first, because it may prune the others.
    float affinities[kFanOut] = {};
    const bool nearest_first =
        tree_level > 0 && setup_.seed_row_count > 0 && std::popcount(remaining_children) > 1;
    if (nearest_first)
      tree_.compute_affinities(tree_.node(tree_level, index), queries_.projection(queries[0]),
                               affinities);
    while (remaining_children && !state.consumer.is_cancelled()) {
      int child = std::countr_zero(remaining_children);
      for (unsigned bits = remaining_children; nearest_first && bits; bits &= bits - 1) {
        if (affinities[std::countr_zero(bits)] > affinities[child]) child = std::countr_zero(bits);
      }
      remaining_children ^= 1u << child;
      size_t count = 0;
      for (size_t i = 0; i < queries.size(); ++i)
        child_queries[count] = queries[i], count += child_masks[i] >> child & 1;
      const size_t child_index = index * kFanOut + static_cast<size_t>(child);
      tree_level ? descend(tree_level - 1, child_index, {child_queries, count}, state)
                 : add_block(child_index, {child_queries, count}, state.consumer);
    }
  }

  const SourceSetup setup_;
  const LayoutData& layout_;
  const Tree& tree_;
  const TransformedVectors& queries_;
  const size_t first_block_;
  const bool prunes_;
  const size_t seeds_per_query_;
  std::vector<uint32_t> seed_blocks_;  // seeds_per_query_ entries for each query.
  const size_t chunk_nodes_;           // The nodes in a chunk, or 0 if the whole tree is one chunk.
  const bool is_backward_;
};

}  // namespace

std::unique_ptr<RowSource> create_tree_source(const SourceSetup& setup, bool prunes) {
  return std::make_unique<TreeSource>(setup, prunes);
}

}  // namespace exactknn
