// Layout.serialize and Backend.deserialize of exactknn/_backends/protocol.py.
#pragma once

#include "binding/backend.h"
#include "layout/serialization.h"

namespace exactknn::binding {

// Returns read-only uint8 arrays, which keep the layout and the codes alive.
inline py::list serialize_to_arrays(const py::object& layout_object, const py::object& codes_object,
                                    size_t row_count) {
  const auto& layout = layout_object.cast<const Layout&>();
  const auto& codes = codes_object.cast<const Codes&>();
  auto owned_parts = std::make_unique<SerializedParts>();
  run_without_gil(py::none(),
                  [&](const auto&) { *owned_parts = serialize_layout(layout, codes, row_count); });
  const py::capsule capsule(owned_parts.get(),
                            [](void* owned) { delete static_cast<SerializedParts*>(owned); });
  const SerializedParts& parts = *owned_parts.release();
  const py::tuple owner = py::make_tuple(capsule, layout_object, codes_object);
  py::list arrays;
  for (const SharedBytes& part : parts) {
    const py::array_t<uint8_t> array(std::ssize(part.bytes),
                                     reinterpret_cast<const uint8_t*>(part.bytes.data()), owner);
    array.attr("setflags")(py::arg("write") = false);
    arrays.append(array);
  }
  return arrays;
}

// Returns (codes, layout), or None.
inline py::object deserialize_from_arrays(const Backend& backend, const py::sequence& arrays,
                                          const py::array& vectors, std::string_view measure,
                                          size_t capacity, int threads) {
  // An owner releases its array, which needs the GIL. That holds, because its last copy is either
  // this one or that of an object which Python destroys.
  std::vector<SharedBytes> parts;
  for (const py::object array : arrays) {
    const std::span bytes = to_span<uint8_t>(array, "part");
    parts.push_back({{reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                     std::make_shared<py::object>(array)});
  }
  const Items items{to_vectors(vectors), get_metric(measure).measure};
  std::optional<DeserializedLayout> result;
  run_without_gil(py::none(), [&](const auto& poll) {
    const ProgressCallback callback = std::cref(poll);
    result = deserialize_layout({items, threads, *backend.kernels, callback}, parts, capacity);
  });
  if (!result) return py::none();
  return py::make_tuple(std::move(result->codes), std::move(result->layout));
}

}  // namespace exactknn::binding
