// Binds plan/test_hooks.h, for the tests and benchmarks. src/exactknn/_core.pyi lists the names.
#pragma once

#include <pybind11/native_enum.h>
#include <pybind11/stl.h>

#include "binding/backend.h"
#include "plan/test_hooks.h"

namespace exactknn::binding {

// kTopK becomes the member TOP_K.
template <class Enum>
void bind_enum(py::module_& module, const char* name) {
  py::native_enum<Enum> bound(module, name, "enum.Enum");
  for (int value = 0; std::string& member : list_enumerator_names<Enum>()) {
    for (char& letter : member) letter = Py_TOUPPER(letter);
    bound.value(member.c_str(), static_cast<Enum>(value++));
  }
  bound.finalize();
}

inline void bind_plans(py::module_& module) {
  bind_enum<ReductionKind>(module, "ReductionKind");
  bind_enum<RowOrder>(module, "RowOrder");
  bind_enum<AllowStrategy>(module, "AllowStrategy");
  bind_enum<CodeSource>(module, "CodeSource");
  bind_enum<RowSourceKind>(module, "RowSourceKind");
  bind_enum<ScreenId>(module, "ScreenId");
  bind_enum<ThreadSplit>(module, "ThreadSplit");
  py::class_<Plan>(module, "Plan")
      .def_readonly("reduction", &Plan::reduction)
      .def_readonly("row_order", &Plan::row_order)
      .def_readonly("allow", &Plan::allow)
      .def_readonly("allow_is_per_query", &Plan::allow_is_per_query)
      .def_readonly("code_source", &Plan::code_source)
      .def_readonly("thread_split", &Plan::thread_split)
      .def_readonly("thread_count", &Plan::thread_count)
      .def("__repr__", [](const Plan& plan) { return to_string(plan); });
  py::class_<ExecutedPlan>(module, "ExecutedPlan")
      .def_readonly("plan", &ExecutedPlan::plan)
      .def_readonly("used_duplicate_blocks", &ExecutedPlan::used_duplicate_blocks)
      .def_property_readonly("scans",
                             [](const ExecutedPlan& executed) {
                               py::list scans;
                               for (const auto [source, screen] : executed.scans)
                                 scans.append(py::make_tuple(source, screen));
                               return scans;
                             })
      .def("__repr__", [](const ExecutedPlan& executed) { return to_string(executed); });
}

inline void bind_overrides(py::module_& module) {
  using std::optional;
  const py::none none;
  py::class_<PlanOverrides>(module, "PlanOverrides")
      .def(py::init<optional<ReductionKind>, optional<RowOrder>, optional<AllowStrategy>,
                    optional<RowSourceKind>, optional<ScreenId>, bool, optional<bool>,
                    optional<ThreadSplit>>(),
           py::kw_only(), py::arg("reduction") = none, py::arg("row_order") = none,
           py::arg("allow") = none, py::arg("layout_source") = none, py::arg("screen") = none,
           py::arg("allows_escalation") = false, py::arg("encodes_upfront") = none,
           py::arg("thread_split") = none);
  py::class_<LayoutOverrides>(module, "LayoutOverrides")
      .def(py::init<bool, bool, optional<bool>>(), py::kw_only(), py::arg("always_builds") = false,
           py::arg("maximizes_level_count") = false, py::arg("encodes_all_axes") = none);
}

// Returns a copy of `scanner` with new hooks.
inline Scanner attach_test_hooks(Scanner scanner, const PlanOverrides& plan,
                                 const LayoutOverrides& layout, bool records_plans) {
  scanner.test_hooks.reset(new TestHooks{plan, layout, records_plans});
  return scanner;
}

// Returns the plans that have run since the last call.
inline std::vector<ExecutedPlan> take_executed_plans(const Scanner& scanner) {
  if (!scanner.test_hooks) throw_error("the scanner has no test hooks");
  const std::lock_guard lock(scanner.test_hooks->mutex);
  return std::exchange(scanner.test_hooks->executed_plans, {});
}

inline std::vector<ScreenId> list_screens(const Backend& backend) {
  std::vector<ScreenId> screens;
  for (const ScreenDescriptor& kind : backend.kernels->screens) screens.push_back(kind.id);
  return screens;
}

inline void bind_test_hooks(py::module_& module, py::class_<Backend>& backend,
                            py::class_<Scanner>& scanner) {
  bind_plans(module);
  bind_overrides(module);
  backend.def("_list_screens", list_screens);
  scanner.def("_take_executed_plans", take_executed_plans);
  scanner.def("_with_test_hooks", attach_test_hooks, py::arg("plan") = PlanOverrides{},
              py::kw_only(), py::arg("layout") = LayoutOverrides{},
              py::arg("records_plans") = true);
}

}  // namespace exactknn::binding
