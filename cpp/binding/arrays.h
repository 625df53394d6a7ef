// Converts between NumPy arrays and the views and buffers of the core.
#pragma once

#include <pybind11/numpy.h>

#include <span>

#include "exactknn/vectors.h"
#include "platform/errors.h"
#include "platform/memory.h"

namespace exactknn::binding {

namespace py = pybind11;

inline Format get_format(const py::array& array) {
  switch (array.dtype().char_()) {
    case 'f':
      return Format::kFloat32;
    case 'd':
      return Format::kFloat64;
    case 'g':  // On Windows, and on macOS for Arm, longdouble is an alias of float64.
      if (array.itemsize() == 8) return Format::kFloat64;
      break;
    case 'e':
      return Format::kFloat16;
    case 'b':
      return Format::kInt8;
    case 'B':
      return Format::kUint8;
    case 'V':  // NumPy has no bfloat16, so the package stores it as a two-byte structured dtype.
      if (array.itemsize() == 2) return Format::kBfloat16;
  }
  throw_error<py::type_error>("vectors.dtype (", std::string(py::str(array.dtype())),
                              ") is not a storage dtype");
}

// A 1-D array is one row.
inline Vectors to_vectors(const py::array& array) {
  if (array.ndim() < 1 || array.ndim() > 2)
    throw_error("vectors.ndim (", array.ndim(), ") must be 1 or 2");
  if (!(array.flags() & py::array::c_style)) throw_error("vectors must be C-contiguous");
  const auto row_count = static_cast<size_t>(array.ndim() == 2 ? array.shape(0) : 1);
  return {array.data(), get_format(array), row_count,
          static_cast<size_t>(array.shape(array.ndim() - 1))};
}

// Views an array of at least `min_size` values, or None as a null span. Errors call it `name`.
template <class T>
std::span<const T> to_span(py::handle object, const char* name, size_t min_size = 0) {
  if (object.is_none()) return {};
  if (!py::array_t<T, py::array::c_style>::check_(object)) {
    throw_error<py::type_error>(name, " must be a C-contiguous array of ",
                                std::string(py::str(py::dtype::of<T>())));
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  const auto size = static_cast<size_t>(array.size());
  if (size < min_size) throw_error(name, ".size (", size, ") must be at least ", min_size);
  return {static_cast<const T*>(array.data()), size};
}

inline size_t get_column_count(const py::array& matrix, const char* name) {
  if (matrix.ndim() != 2) throw_error(name, ".ndim (", matrix.ndim(), ") must be 2");
  return static_cast<size_t>(matrix.shape(1));
}

// A new array, with a pointer to its data that may be used without the GIL.
template <class T>
struct OutputArray {
  explicit OutputArray(py::array::ShapeContainer shape)
      : array(std::move(shape)), data(array.mutable_data()) {}

  py::array_t<T> array;
  T* data;
};

// A 1-D array that takes ownership of `bytes`, without copying.
template <class T>
py::array_t<T> move_to_array(std::unique_ptr<AlignedBytes> bytes) {
  const py::capsule owner(bytes.get(),
                          [](void* owned) { delete static_cast<AlignedBytes*>(owned); });
  const AlignedBytes* values = bytes.release();
  return py::array_t<T>(static_cast<py::ssize_t>(values->size() / sizeof(T)),
                        reinterpret_cast<T*>(values->data()), owner);
}

}  // namespace exactknn::binding
