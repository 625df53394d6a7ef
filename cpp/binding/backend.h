// The Backend and Codes of exactknn/_backends/protocol.py.
#pragma once

#include "binding/scanner.h"

namespace exactknn::binding {

// One instruction set.
struct Backend {
  explicit Backend(std::string instruction_set)
      : name(std::move(instruction_set)), kernels(&get_kernels(name)) {}

  std::unique_ptr<Codes> create_codes(const py::array& sample, std::string_view measure,
                                      size_t capacity) const {
    return std::make_unique<Codes>(to_vectors(sample), get_metric(measure).measure, capacity,
                                   *kernels);
  }

  Scanner create_scanner(const py::tuple& items, int threads) const {
    return {items, threads, kernels};
  }

  std::string name;
  const Kernels* kernels;
};

// Codes::store takes a bare pointer to the matrix, so its shape is checked here.
inline bool store_rows(Codes& codes, const py::array& source_array, const py::array& matrix_array,
                       size_t start, int threads) {
  const Vectors source = to_vectors(source_array), matrix = to_vectors(matrix_array);
  if (source.format != matrix.format) {
    throw_error("source.dtype (", get_name(source.format), ") differs from matrix.dtype (",
                get_name(matrix.format), ")");
  }
  if (source.dim != matrix.dim)
    throw_error("source.dim (", source.dim, ") differs from matrix.dim (", matrix.dim, ")");
  if (start + source.rows > matrix.rows) {
    throw_error("start + source.rows (", start + source.rows, ") exceeds matrix.rows (",
                matrix.rows, ")");
  }
  if (!matrix_array.writeable() && source.rows > 0 && source.data != matrix.row(start)) {
    throw_error("matrix is read-only, and source is not its rows from start (", start, ") on");
  }
  bool has_invalid_row = false;
  run_without_gil(py::none(), [&](const auto&) {
    has_invalid_row = codes.store(source, const_cast<void*>(matrix.data), start, threads);
  });
  return has_invalid_row;
}

}  // namespace exactknn::binding
