// Exact searches. docs/exactness.md defines the score and proves that pruning is safe.
//
// All results follow one total order, the ranking: best score first, ties by ascending id, and
// items whose score is NaN last.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "exactknn/items.h"

namespace exactknn {

// The id that pads a result row with fewer than k matches.
inline constexpr int64_t kMissing = INT64_MIN + (int64_t{1} << 31);

// One list for each query: list q is values[offsets[q]] to values[offsets[q + 1] - 1]. Lists may be
// unsorted, and repeated or unknown values are ignored. If `offsets` is null, there are no lists.
struct RaggedArray {
  const int64_t* offsets = nullptr;
  const int64_t* values = nullptr;

  explicit operator bool() const { return offsets != nullptr; }
  std::span<const int64_t> operator[](size_t q) const {
    return {values + offsets[q], values + offsets[q + 1]};
  }
  // The mean length of the first `count` lists, rounded down.
  size_t mean_length(size_t count) const {
    return static_cast<size_t>(offsets[count] - offsets[0]) / count;
  }
};

// The rows that may be returned. Set at most one field. With none, every row is allowed.
struct AllowedRows {
  const uint8_t* mask = nullptr;                      // Non-zero for each allowed row.
  std::optional<std::span<const int64_t>> rows = {};  // Row indices, shared by all queries.
  RaggedArray per_query = {};                         // Row indices, for each query.

  bool is_restricted() const { return mask || rows || per_query; }
};

// Restricts what each query may return. Null pointers disable their conditions.
struct Filter {
  AllowedRows allow = {};
  RaggedArray exclude = {};  // Ids that a query must not return.
  // For each query, the worst score that may be returned. NaN scores are then never returned.
  const double* thresholds = nullptr;
  // For each query, a pagination cursor. Only items that rank strictly after it may be returned.
  // Set both fields, or neither.
  const double* cursor_scores = nullptr;
  const int64_t* cursor_ids = nullptr;
  // A label for each row. Of the rows that share a label and pass the other conditions, only the
  // best is returned.
  const int64_t* labels = nullptr;
  RaggedArray excluded_labels = {};  // Labels that a query must not return. Requires `labels`.

  bool is_empty() const {
    return !allow.is_restricted() && !exclude && !thresholds && !cursor_scores && !labels;
  }
};

struct TestHooks;

struct Options {
  Filter filter;
  int threads = 1;
  const Kernels* kernels = &get_kernels();
  // Receives the completed fraction about every 25 ms, on the calling thread. It may throw to
  // cancel the call.
  std::function<void(double)> progress_callback;
  TestHooks* test_hooks = nullptr;  // Only for the library's own tests.
};

// Searches return a bitwise OR of these.
enum StatusFlag : unsigned {
  kInvalidQuery = 1,         // A query is not finite, or out of range. All its scores are NaN.
  kZeroQuery = 2,            // A query is all zeros, and the metric normalizes it.
  kInvalidItem = 4,          // An item is not finite, or out of range. Checked only without codes.
  kResultLimitExceeded = 8,  // The search stopped at max_results, and returned nothing.
};

// Writes the best k items of each query, best first, as [query][k].
unsigned top_k(const Items& items, const Vectors& queries, size_t k, int64_t* ids, double* scores,
               const Options& options = {});

// Like top_k, with the live items at `rows` as queries. An item is not its own neighbor.
void search_neighbors(const Items& items, std::span<const int64_t> rows, size_t k, int64_t* ids,
                      double* scores, const Options& options = {});

struct Match {
  double score;
  int64_t id;
};

// Finds, for each query, every item whose score is `threshold` or better, best first.
unsigned search_threshold(const Items& items, const Vectors& queries, double threshold,
                          size_t max_results, std::vector<std::vector<Match>>& matches,
                          const Options& options = {});

// `ids`, `scores` and `ranks` are [query][width]. For each (id, score) target, writes the number of
// rows that pass filter.allow and filter.exclude and rank before it. The id kMissing gets the rank
// kMissing. The score of a stored item must come from compute_scores.
unsigned compute_ranks(const Items& items, const Vectors& queries, const int64_t* ids,
                       const double* scores, size_t width, int64_t* ranks,
                       const Options& options = {});

// `rows` and `scores` are [query][width]. Writes the score of each row, or NaN for a negative row.
unsigned compute_scores(const Items& items, const Vectors& queries, const int64_t* rows,
                        size_t width, double* scores, const Options& options = {});

// find_pairs and find_components compare the items with each other. Of the filter, they use only
// allow.mask or allow.rows.

struct PairArrays {
  int64_t *i, *j;
  double* scores;
};

// Finds the pairs of ids i < j whose score is `threshold` or better, sorted by (i, j). `allocate`
// receives their count, on the calling thread, and returns the output arrays. It is not called if
// there are more than `max_results` pairs.
unsigned find_pairs(const Items& items, double threshold, size_t max_results,
                    const std::function<PairArrays(size_t)>& allocate, const Options& options = {});

// Writes, for each row, the smallest id in its connected component of the graph of those pairs.
void find_components(const Items& items, double threshold, int64_t* min_ids,
                     const Options& options = {});

// Builds a layout of all rows of `items`, which must have codes. Returns null if a layout would not
// make searches faster. It ignores options.filter.
//
// With a `previous` layout of mostly the same vectors, it reuses the axes and codes if they still
// fit. Row r must then equal row previous_rows[r] of that layout's matrix, or row r if the list is
// empty, unless that row is outside the layout.
std::unique_ptr<Layout> build_layout(const Items& items, const Options& options = {},
                                     const Layout* previous = nullptr,
                                     std::span<const int64_t> previous_rows = {});

// The estimated cost that `query_count` queries spend on rows outside the layout, as a fraction of
// the cost that justifies calling build_layout. Build one when these fractions add up to 1.
double estimate_amortization(const Items& items, size_t query_count,
                             const Kernels& kernels = get_kernels());

}  // namespace exactknn
