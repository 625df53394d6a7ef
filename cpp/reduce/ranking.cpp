// A partial distribution sort. Scores are smoothly distributed, so dividing their range into equal
// buckets nearly sorts them, with far fewer mispredicted branches than a comparison sort. Buckets
// that lie entirely after the first k matches are not sorted.
#include "reduce/ranking.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "simd/kernels.h"

namespace exactknn {
namespace {

// It is 2^n - 1, so a bitwise OR of the bucket sizes shows whether any exceeds it.
constexpr size_t kMaxInsertionSortSize = 15;
// Up to this count, two buckets for each match fit in the cache.
constexpr size_t kCachedMatches = 8192;
constexpr size_t kStreamedBuckets = 512;
// Deeper recursion, as for scores of very different magnitudes, falls back to std::sort.
constexpr int kMaxDepth = 4;

void insertion_sort(std::span<ScoredItem> matches) {
  for (size_t i = 1; i < matches.size(); ++i) {
    if (matches[i].signed_score < matches[i - 1].signed_score) continue;
    insert_sorted(matches.data(), i, matches[i]);
  }
}

// Three branch-free passes of odd-even transposition sort. They fix most inversions of a nearly
// sorted run, each of which would cost insertion_sort a misprediction.
void swap_adjacent(std::span<ScoredItem> matches) {
  using Pair = int64_t __attribute__((vector_size(16)));
  for (const size_t first : {0, 1, 0}) {
    for (size_t i = first; i + 1 < matches.size(); i += 2) {
      const size_t swapped = matches[i].signed_score < matches[i + 1].signed_score;
      Pair better, worse;
      std::memcpy(&better, &matches[i + swapped], sizeof(ScoredItem));
      std::memcpy(&worse, &matches[i + 1 - swapped], sizeof(ScoredItem));
      std::memcpy(&matches[i], &better, sizeof(ScoredItem));
      std::memcpy(&matches[i + 1], &worse, sizeof(ScoredItem));
    }
  }
}

// The highest signed score, and the lowest finite one. Not inlined, so that both stay in registers.
__attribute__((noinline)) std::pair<double, double> find_score_range(
    std::span<const ScoredItem> matches) {
  using Pair = double __attribute__((vector_size(16)));
  Pair max_score = -kInfinity - Pair{}, min_score = -max_score;
  for (size_t i = 0; i < matches.size(); i += 2) {
    const Pair signed_scores = {matches[i].signed_score,
                                matches[std::min(i + 1, matches.size() - 1)].signed_score};
    const Pair scores = signed_scores + 0 * signed_scores;  // Turns -inf into NaN.
    max_score = signed_scores > max_score ? signed_scores : max_score;
    min_score = scores < min_score ? scores : min_score;
  }
  return {std::max(max_score[0], max_score[1]), std::min(min_score[0], min_score[1])};
}

// Sorts at least the best k of `matches` to the front. The result is in `buffer` if
// `output_to_buffer`, and otherwise in place.
void distribution_sort(std::span<ScoredItem> matches, ScoredItem* buffer, size_t k, int depth,
                       bool output_to_buffer, const std::function<void()>& poll) {
  const auto poll_if_large = [&] {
    if (matches.size() > kCachedMatches) poll();
  };
  poll_if_large();
  const auto [max_score, min_score] = find_score_range(matches);
  const size_t bucket_count =
      matches.size() <= kCachedMatches ? 2 * matches.size() : kStreamedBuckets;
  const auto last_bucket = static_cast<double>(bucket_count - 1);
  const double buckets_per_score = (last_bucket - 1) / (max_score - min_score);
  if (depth == kMaxDepth || !(buckets_per_score > 0 && buckets_per_score < kInfinity)) {
    size_t comparisons = 0;
    std::sort(matches.begin(), matches.end(), [&](const ScoredItem& a, const ScoredItem& b) {
      if (++comparisons % (1 << 20) == 0) poll();
      return ranks_before(a, b);
    });
    if (output_to_buffer) std::copy(matches.begin(), matches.end(), buffer);
    return;
  }
  const auto get_bucket = [=, best = max_score](const ScoredItem& match) {
    return static_cast<uint32_t>(
        std::min((best - match.signed_score) * buckets_per_score, last_bucket));
  };
  std::vector<uint32_t> bucket_ends(bucket_count + 1);
  for (const ScoredItem& match : matches) ++bucket_ends[get_bucket(match) + 1];
  const bool has_large_bucket = std::reduce(bucket_ends.begin(), bucket_ends.end(), 0u,
                                            std::bit_or()) > kMaxInsertionSortSize;
  std::inclusive_scan(bucket_ends.begin(), bucket_ends.end(), bucket_ends.begin());
  poll_if_large();
  for (const ScoredItem& match : matches) buffer[bucket_ends[get_bucket(match)]++] = match;

  // Consecutive small buckets are sorted as one run, because no match has far to move.
  const size_t sorted_end =
      *std::lower_bound(bucket_ends.begin(), bucket_ends.end(), std::min(k, matches.size()));
  size_t run_start = 0;
  const auto sort_run = [&](size_t end) {
    swap_adjacent({buffer + run_start, buffer + end});
    insertion_sort({buffer + run_start, buffer + end});
    if (!output_to_buffer) std::copy(buffer + run_start, buffer + end, &matches[0] + run_start);
  };
  for (size_t b = 0, start = 0; has_large_bucket && start < sorted_end; start = bucket_ends[b++]) {
    if (bucket_ends[b] - start <= kMaxInsertionSortSize) continue;
    sort_run(start);
    distribution_sort({buffer + start, buffer + bucket_ends[b]}, &matches[start], k - start,
                      depth + 1, !output_to_buffer, poll);
    run_start = bucket_ends[b];
  }
  sort_run(sorted_end);
}

// How many of the best `count` matches of two sorted lists come from `left`.
size_t find_merge_split(std::span<const ScoredItem> left, std::span<const ScoredItem> right,
                        size_t count) {
  size_t low = count - std::min(count, right.size()), high = std::min(count, left.size());
  while (low < high) {
    const size_t middle = (low + high) / 2;
    ranks_before(left[middle], right[count - 1 - middle]) ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace

size_t sort_top_k(std::span<ScoredItem> matches, size_t k, ScoredItem* buffer,
                  const std::function<void()>& poll) {
  if (matches.size() <= kMaxInsertionSortSize) {
    insertion_sort(matches);
  } else {
    distribution_sort(matches, buffer, k, 0, false, poll);
  }
  return std::min(matches.size(), k);
}

void merge_top_k(std::span<const ScoredItem> left, std::span<const ScoredItem> right,
                 std::span<ScoredItem> out) {
  // Each merge step depends on the previous one, so a long list is merged as independent,
  // interleaved segments.
  constexpr size_t kSegmentCount = 4;
  const auto merge_step = [=](size_t index, size_t& left_count) {
    const ScoredItem* next[2] = {&right[std::min(index - left_count, right.size() - 1)],
                                 &left[std::min(left_count, left.size() - 1)]};
    const ScoredItem &left_item = *next[1], &right_item = *next[0];
    bool is_left_first = left_item.signed_score > right_item.signed_score;
    if (left_item.signed_score == right_item.signed_score) [[unlikely]]
      is_left_first = left_item.id < right_item.id;
    if (left_count == left.size() || index - left_count == right.size()) [[unlikely]]
      is_left_first = left_count < left.size();
    out[index] = *next[is_left_first];
    left_count += is_left_first;
  };
  const size_t segment_size = out.size() < 64 ? 0 : out.size() / kSegmentCount;
  // The matches of `left` that precede each segment's next output.
  size_t left_count[kSegmentCount];
  for (size_t p = 0; p < kSegmentCount; ++p)
    left_count[p] = find_merge_split(left, right, p * segment_size);
  for (size_t i = 0; i < segment_size; ++i) {
#pragma GCC unroll 4
    for (size_t p = 0; p < kSegmentCount; ++p) merge_step(p * segment_size + i, left_count[p]);
  }
  for (size_t index = kSegmentCount * segment_size; index < out.size(); ++index)
    merge_step(index, left_count[kSegmentCount - 1]);
}

}  // namespace exactknn
