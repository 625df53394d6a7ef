// exactknn._core, which implements exactknn/_backends/protocol.py. This file has the Python name of
// each method, and binding/protocol.h that of each field.
//
// The other files of this directory are headers, because each source file would parse pybind11
// again.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "binding/backend.h"
#include "binding/scanner.h"
#include "binding/serialization.h"
#include "binding/test_hooks.h"

PYBIND11_MODULE(_core, module) {
  using namespace exactknn;
  using namespace binding;
  PollPermit::revoke_at_exit();
  module.def("list_instruction_sets", list_instruction_sets);
  py::class_<Codes>(module, "Codes").def("store", store_rows).def("get_nbytes", &Codes::bytes);
  py::class_<Layout>(module, "Layout")
      .def_property_readonly("row_count", &Layout::rows)
      .def_property_readonly("nbytes", &Layout::bytes)
      .def("create_tail_codes", &Layout::create_tail_codes)
      .def("serialize", serialize_to_arrays);
  py::class_<Scanner> scanner(module, "Scanner");
  scanner.def("search_top_k", &Scanner::search_top_k)
      .def("search_neighbors", &Scanner::search_neighbors)
      .def("search_threshold", &Scanner::search_threshold)
      .def("compute_ranks", &Scanner::compute_ranks)
      .def("compute_scores", &Scanner::compute_scores)
      .def("find_pairs", &Scanner::find_pairs)
      .def("find_components", &Scanner::find_components)
      .def("build_layout", &Scanner::build_layout, py::arg("threads"), py::arg("progress_callback"),
           py::arg("previous") = py::none(), py::arg("previous_rows") = py::none())
      .def("estimate_amortization", &Scanner::estimate_amortization);
  py::class_<Backend> backend(module, "Backend");
  backend.def(py::init<std::string>())
      .def_readonly("name", &Backend::name)
      .def("create_codes", &Backend::create_codes)
      .def("deserialize", deserialize_from_arrays)
      .def("create_scanner", &Backend::create_scanner, py::arg("items"), py::arg("threads"));
  bind_test_hooks(module, backend, scanner);
}
