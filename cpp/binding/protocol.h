// Converts the named tuples of exactknn/_backends/protocol.py to the core's structs, by field name.
//
// The results point into the arrays that the tuples hold, so the tuples must outlive them.
#pragma once

#include "binding/arrays.h"
#include "exactknn/search.h"
#include "metrics/metric.h"

namespace exactknn::binding {

// A field of a named tuple. It looks its name up in the class's `_fields` once, and caches the
// index, so that reading it costs no more than reading by position. It requires the GIL.
class Field {
 public:
  constexpr explicit Field(const char* field_name) : name(field_name) {}

  // The tuple keeps the returned object alive.
  py::handle get(py::handle tuple) {
    if (py::type::handle_of(tuple).ptr() != cached_class_) find_index(tuple);
    PyObject* value = PyTuple_GetItem(tuple.ptr(), index_);
    if (!value) throw py::error_already_set();
    return value;
  }

  // The data of an array of at least `min_size` values, or null if the field is None.
  template <class T>
  const T* get_array(py::handle tuple, size_t min_size) {
    return to_span<T>(get(tuple), name, min_size).data();
  }

  // The bound C++ object, or null if the field is None.
  template <class T>
  const T* get_object(py::handle tuple) {
    const py::handle value = get(tuple);
    return value.is_none() ? nullptr : value.cast<const T*>();
  }

  const char* const name;

 private:
  __attribute__((noinline)) void find_index(py::handle tuple) {
    const py::handle tuple_class = py::type::handle_of(tuple);
    const py::object field_names = py::getattr(tuple_class, "_fields", py::tuple());
    if (!field_names.contains(name)) {
      throw_error<py::type_error>("expected a named tuple with the field '", name, "', got ",
                                  std::string(py::repr(tuple_class)));
    }
    index_ = field_names.attr("index")(name).cast<py::ssize_t>();
    Py_XSETREF(cached_class_, tuple_class.inc_ref().ptr());
  }

  PyObject* cached_class_ = nullptr;  // A strong reference, so that its address cannot be reused.
  py::ssize_t index_ = 0;
};

// The Python name of each field. These are the only mentions of them in C++.
namespace items_fields {
inline constinit Field vectors{"vectors"};
inline constinit Field measure{"measure"};
inline constinit Field codes{"codes"};
inline constinit Field ids{"ids"};
inline constinit Field tombstones{"tombstones"};
inline constinit Field removal_count{"removal_count"};
inline constinit Field layout{"layout"};
}  // namespace items_fields

namespace ragged_array_fields {
inline constinit Field offsets{"offsets"};
inline constinit Field values{"values"};
}  // namespace ragged_array_fields

namespace filter_fields {
inline constinit Field allow{"allow"};
inline constinit Field exclude{"exclude"};
inline constinit Field thresholds{"thresholds"};
inline constinit Field cursor_scores{"cursor_scores"};
inline constinit Field cursor_ids{"cursor_ids"};
inline constinit Field labels{"labels"};
inline constinit Field excluded_labels{"excluded_labels"};
}  // namespace filter_fields

inline Items to_items(const py::tuple& tuple) {
  namespace fields = items_fields;
  const Vectors vectors = to_vectors(py::reinterpret_borrow<py::array>(fields::vectors.get(tuple)));
  return {.vectors = vectors,
          .measure = get_metric(fields::measure.get(tuple).cast<std::string_view>()).measure,
          .codes = fields::codes.get_object<Codes>(tuple),
          .ids = fields::ids.get_array<int64_t>(tuple, vectors.rows),
          .tombstones = fields::tombstones.get_array<uint32_t>(tuple, vectors.rows),
          .removal_count = fields::removal_count.get(tuple).cast<uint32_t>(),
          .layout = fields::layout.get_object<Layout>(tuple)};
}

// `tuple` may be None.
inline RaggedArray to_ragged_array(py::handle tuple, size_t query_count) {
  namespace fields = ragged_array_fields;
  if (tuple.is_none()) return {};
  const int64_t* offsets = fields::offsets.get_array<int64_t>(tuple, query_count + 1);
  return {offsets,
          fields::values.get_array<int64_t>(tuple, static_cast<size_t>(offsets[query_count]))};
}

// `allow` is None, a boolean mask, an array of rows, or a ragged array of rows.
inline AllowedRows to_allowed_rows(py::handle allow, size_t row_count, size_t query_count) {
  const char* name = filter_fields::allow.name;
  if (allow.is_none()) return {};
  if (PyTuple_Check(allow.ptr())) return {.per_query = to_ragged_array(allow, query_count)};
  if (py::array_t<bool>::check_(allow)) {
    return {.mask = reinterpret_cast<const uint8_t*>(to_span<bool>(allow, name, row_count).data())};
  }
  return {.rows = to_span<int64_t>(allow, name)};
}

// `tuple` may be None.
inline Filter to_filter(py::handle tuple, size_t row_count, size_t query_count) {
  namespace fields = filter_fields;
  if (tuple.is_none()) return {};
  return {.allow = to_allowed_rows(fields::allow.get(tuple), row_count, query_count),
          .exclude = to_ragged_array(fields::exclude.get(tuple), query_count),
          .thresholds = fields::thresholds.get_array<double>(tuple, query_count),
          .cursor_scores = fields::cursor_scores.get_array<double>(tuple, query_count),
          .cursor_ids = fields::cursor_ids.get_array<int64_t>(tuple, query_count),
          .labels = fields::labels.get_array<int64_t>(tuple, row_count),
          .excluded_labels = to_ragged_array(fields::excluded_labels.get(tuple), query_count)};
}

}  // namespace exactknn::binding
