// Runs every kind of search, and checks each result against the oracle's full ranking.
#pragma once

#include <set>

#include "tests/support.h"

namespace exactknn::test {

template <class T>
struct Problem {
  Problem(Matrix<T> item_vectors, Matrix<float> query_vectors, Measure item_measure)
      : vectors(std::move(item_vectors)), queries(std::move(query_vectors)), measure(item_measure) {
    for (size_t r = 0; r < vectors.rows; ++r) {
      ids.push_back(get_id(static_cast<int64_t>(r)));
      tombstones.push_back(r % 11 == 3 ? ++removal_count : 0);
      mask.push_back(r % 3 != 0);
      labels.push_back(static_cast<int64_t>(r % 13));
      if (!tombstones[r]) live.push_back(static_cast<int64_t>(r));
    }
    for (size_t q = 0; q < queries.rows; ++q) rankings.push_back(rank_live_rows(queries.row(q)));
    for (const int64_t row : live) item_rankings.push_back(rank_live_rows(vectors.row(row)));
  }

  // The ids ascend with the rows, and some are negative.
  static int64_t get_id(int64_t row) { return 3 * row - 100; }

  Items items() const {
    return {vectors.view(), measure, nullptr, ids.data(), tombstones.data(), removal_count};
  }

  void check_all(const Items& items, Options options, const std::string& label) const {
    std::vector<int64_t> exclude_offsets{0}, allow_offsets{0}, best_ids, lists, cursor_ids;
    std::vector<double> cursor_scores;
    for (size_t q = 0; q < queries.rows; ++q) {
      const Match cursor = rankings[q][std::min<size_t>(q, rankings[q].size() - 1)];
      cursor_ids.push_back(get_id(cursor.id)), cursor_scores.push_back(to_score(cursor.score));
      best_ids.push_back(get_id(rankings[q][0].id));
      for (size_t r = q % 3; r < vectors.rows; r += 3)
        lists.insert(lists.end(), 2, static_cast<int64_t>(r));
      exclude_offsets.push_back(std::ssize(best_ids)), allow_offsets.push_back(std::ssize(lists));
    }
    // The last three variants also exclude each query's best item.
    enum Variant { kUnfiltered, kMask, kPerQueryAllow, kCursor, kLabels };
    for (const Variant variant : {kUnfiltered, kMask, kPerQueryAllow, kCursor, kLabels}) {
      const bool excludes_best = variant >= kPerQueryAllow;
      Filter& filter = options.filter = {};
      if (variant == kMask) filter.allow.mask = mask.data();
      if (variant == kPerQueryAllow) filter.allow.per_query = {allow_offsets.data(), lists.data()};
      if (excludes_best) filter.exclude = {exclude_offsets.data(), best_ids.data()};
      if (variant == kCursor) {
        filter.cursor_scores = cursor_scores.data();
        filter.cursor_ids = cursor_ids.data();
      }
      if (variant == kLabels) filter.labels = labels.data();
      std::vector<std::vector<Match>> expected(queries.rows);
      for (size_t q = 0; q < queries.rows; ++q) {
        std::set<int64_t> seen_labels;
        for (size_t i = variant == kCursor ? q + 1 : excludes_best; i < rankings[q].size(); ++i) {
          const Match match = rankings[q][i];
          if (variant == kMask && !mask[match.id]) continue;
          if (variant == kPerQueryAllow && match.id % 3 != int64_t(q % 3)) continue;
          if (variant != kLabels || seen_labels.insert(labels[match.id]).second)
            expected[q].push_back(match);
        }
      }
      const std::string variant_label = label + ", variant " + std::to_string(variant);
      check_top_k_and_threshold(items, options, expected, variant % 2 ? 3 : 40, variant_label);
      if (variant <= kPerQueryAllow)
        check_ranks(items, options, expected, 1 + variant % 2, variant_label);
      if (variant <= kMask) check_pairs(items, options, variant_label);
    }
    options.filter = {};
    check_neighbors(items, options, label);
  }

  Matrix<T> vectors;
  Matrix<float> queries;
  Measure measure;

 private:
  // Each Match holds a row, and its signed score.
  using Rankings = std::vector<std::vector<Match>>;

  template <class Q>
  std::vector<Match> rank_live_rows(const Q* query) const {
    std::vector<Match> all = compute_ranking(query, vectors, measure);
    std::erase_if(all, [&](const Match& match) { return tombstones[match.id]; });
    return all;
  }

  double to_score(double signed_score) const {
    return signed_score == -INFINITY                ? NAN
           : get_oracle_metric(measure).is_distance ? -signed_score
                                                    : signed_score;
  }

  void expect_row(Match found, const std::vector<Match>& expected, size_t i,
                  const std::string& label) const {
    expect_match(found,
                 i < expected.size() ? Match{expected[i].score, get_id(expected[i].id)}
                                     : Match{-INFINITY, kMissing},
                 measure, label);
  }

  double get_threshold_at(const std::vector<Match>& ranked, size_t rank) const {
    return std::max(ranked[std::min(rank, ranked.size() - 1)].score, -1e300);
  }

  void check_top_k_and_threshold(const Items& items, const Options& options,
                                 const Rankings& expected, size_t k,
                                 const std::string& label) const {
    std::vector<int64_t> found(queries.rows * k);
    std::vector<double> scores(found.size());
    top_k(items, queries.view(), k, found.data(), scores.data(), options);
    Rankings matches;
    const double threshold = get_threshold_at(rankings[0], 20);
    search_threshold(items, queries.view(), to_score(threshold), SIZE_MAX, matches, options);
    for (size_t q = 0; q < queries.rows; ++q) {
      for (size_t i = 0; i < k; ++i)
        expect_row({scores[q * k + i], found[q * k + i]}, expected[q], i, label);
      const auto expected_count =
          std::ranges::count_if(expected[q], [&](Match match) { return match.score >= threshold; });
      expect(std::ssize(matches[q]) == expected_count, label + ": the count within the threshold");
      for (size_t i = 0; i < matches[q].size(); ++i)
        expect_row(matches[q][i], expected[q], i, label);
    }
  }

  void check_ranks(const Items& items, const Options& options, const Rankings& expected,
                   size_t width, const std::string& label) const {
    std::vector<int64_t> targets, expected_ranks, counts(queries.rows * width);
    std::vector<double> scores;
    for (size_t index = 0; index < counts.size(); ++index) {
      const std::vector<Match>& ranked = expected[index / width];
      expected_ranks.push_back(
          ranked.empty() ? kMissing : static_cast<int64_t>(index * index % ranked.size()));
      targets.push_back(ranked.empty() ? kMissing : get_id(ranked[expected_ranks.back()].id));
      scores.push_back(ranked.empty() ? 0 : to_score(ranked[expected_ranks.back()].score));
    }
    compute_ranks(items, queries.view(), targets.data(), scores.data(), width, counts.data(),
                  options);
    expect(counts == expected_ranks, label + ": ranks");
  }

  void check_pairs(const Items& items, const Options& options, const std::string& label) const {
    const double threshold = get_threshold_at(item_rankings[0], 3);
    std::vector<int64_t> i, j, expected_components(ids), components(ids.size());
    std::vector<double> scores;
    const auto allocate = [&](size_t count) {
      i.resize(count), j.resize(count), scores.resize(count);
      return PairArrays{i.data(), j.data(), scores.data()};
    };
    find_pairs(items, to_score(threshold), SIZE_MAX, allocate, options);
    find_components(items, to_score(threshold), components.data(), options);
    size_t index = 0;
    for (size_t live_index = 0; live_index < live.size(); ++live_index) {
      std::vector<Match> partners = item_rankings[live_index];
      std::erase_if(partners, [&](Match match) {
        return match.score < threshold || match.id <= live[live_index] ||
               (options.filter.allow.mask && !(mask[match.id] && mask[live[live_index]]));
      });
      std::ranges::sort(partners, {}, &Match::id);
      for (size_t p = 0; p < partners.size(); ++p, ++index) {
        expect(index < i.size() && i[index] == ids[live[live_index]],
               label + ": a pair is missing");
        expect_row({scores[index], j[index]}, partners, p, label);
        const int64_t a = expected_components[live[live_index]],
                      b = expected_components[partners[p].id];
        if (a != b)
          std::replace(expected_components.begin(), expected_components.end(),
                       int64_t{std::max(a, b)}, int64_t{std::min(a, b)});
      }
    }
    expect(index == i.size() && components == expected_components, label + ": pairs or components");
  }

  void check_neighbors(const Items& items, const Options& options, const std::string& label) const {
    constexpr size_t kK = 4;
    std::vector<int64_t> found(live.size() * kK);
    std::vector<double> scores(found.size());
    search_neighbors(items, live, kK, found.data(), scores.data(), options);
    for (size_t live_index = 0; live_index < live.size(); ++live_index) {
      std::vector<Match> others = item_rankings[live_index];
      std::erase_if(others, [&](Match match) { return match.id == live[live_index]; });
      for (size_t i = 0; i < kK; ++i)
        expect_row({scores[live_index * kK + i], found[live_index * kK + i]}, others, i,
                   label + ", neighbors");
    }
  }

  std::vector<int64_t> ids, labels, live;
  std::vector<uint32_t> tombstones;
  std::vector<uint8_t> mask;
  uint32_t removal_count = 0;
  Rankings rankings, item_rankings;
};

}  // namespace exactknn::test
