// The list of row sources.
#pragma once

#include "scan/row_source.h"

namespace exactknn {

// Alternates between calls, so that each pass starts on the rows that the last one left cached.
bool is_backward_pass();

std::unique_ptr<RowSource> create_sequential_source(const SourceSetup& setup);
std::unique_ptr<RowSource> create_nan_score_source(const SourceSetup& setup);
std::unique_ptr<RowSource> create_tree_source(const SourceSetup& setup, bool prunes);

inline std::unique_ptr<RowSource> create_row_source(RowSourceKind kind, const SourceSetup& setup) {
  switch (kind) {
    case RowSourceKind::kSequential:
      return create_sequential_source(setup);
    case RowSourceKind::kTree:
      return create_tree_source(setup, true);
    case RowSourceKind::kUnprunedTree:
      return create_tree_source(setup, false);
    case RowSourceKind::kNanScoreRows:
      return create_nan_score_source(setup);
  }
  __builtin_unreachable();
}

}  // namespace exactknn
