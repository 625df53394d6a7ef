// Sorting and merging of scored items, in the order of the ranking.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace exactknn {

struct ScoredItem {
  double signed_score;
  int64_t id;
};

inline bool ranks_before(const ScoredItem& a, const ScoredItem& b) {
  return a.signed_score > b.signed_score || (a.signed_score == b.signed_score && a.id < b.id);
}

// One step of an insertion sort, for a sorted list in any representation. It calls move_down(i),
// which copies entry i - 1 to entry i, for as long as precedes(i - 1) says that the new match ranks
// before that entry. `last` is the slot to overwrite. Returns the slot for the new match.
template <class Precedes, class MoveDown>
size_t open_sorted_slot(size_t last, const Precedes& precedes, const MoveDown& move_down) {
  for (; last > 0 && precedes(last - 1); --last) move_down(last);
  return last;
}

// Inserts `match` among the sorted matches[0] to matches[last - 1], overwriting matches[last].
inline void insert_sorted(ScoredItem* matches, size_t last, const ScoredItem match) {
  matches[open_sorted_slot(
      last, [&](size_t i) { return ranks_before(match, matches[i]); },
      [&](size_t i) { matches[i] = matches[i - 1]; })] = match;
}

// Sorts the best k matches to the front, and returns their count. `buffer` must hold matches.size()
// elements. `poll` is called periodically during a long sort.
size_t sort_top_k(std::span<ScoredItem> matches, size_t k, ScoredItem* buffer,
                  const std::function<void()>& poll);

// Fills `out` with the best matches of two sorted lists. Neither may be empty, and together they
// must have at least out.size() matches.
void merge_top_k(std::span<const ScoredItem> left, std::span<const ScoredItem> right,
                 std::span<ScoredItem> out);

}  // namespace exactknn
