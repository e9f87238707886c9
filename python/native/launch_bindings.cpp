#include "python/native/launch_bindings.h"

#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "recorder/interception/kernel_launches.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using recorder::CompiledGraph;
using recorder::CudaGraph;
using recorder::OpenLaunch;

// Converts Python objects to IValues. Anything but a tensor, an int or a float becomes None.
std::vector<c10::IValue> values_in(const py::list& objects) {
  std::vector<c10::IValue> values;
  values.reserve(objects.size());
  for (const auto object : objects) {
    int overflow = 0;
    if (THPVariable_Check(object.ptr())) {
      values.emplace_back(THPVariable_Unpack(object.ptr()));
    } else if (PyLong_CheckExact(object.ptr())) {
      values.emplace_back(
          static_cast<int64_t>(PyLong_AsLongLongAndOverflow(object.ptr(), &overflow)));
    } else if (PyFloat_CheckExact(object.ptr())) {
      values.emplace_back(PyFloat_AS_DOUBLE(object.ptr()));
    } else {
      values.emplace_back();
    }
  }
  return values;
}

// Opens a launch whose ops are unknown, so that only its tensor arguments are recorded.
std::unique_ptr<OpenLaunch> open_opaque_launch(LaunchKind kind, const std::string& name,
                                               const py::list& inputs,
                                               const py::list& may_be_written) {
  std::vector<at::Tensor> written;
  for (const auto& value : values_in(may_be_written)) {
    if (value.isTensor()) written.push_back(value.toTensor());
  }
  auto tensors = values_in(inputs);
  std::erase_if(tensors, [](const c10::IValue& value) { return !value.isTensor(); });
  return std::make_unique<OpenLaunch>(kind, name, std::move(tensors), std::move(written));
}

}  // namespace

void define_launch_classes(py::module_& module) {
  py::enum_<LaunchKind>(module, "LaunchKind")
      .value("INDUCTOR_GRAPH", LaunchKind::kInductorGraph)
      .value("TRITON_KERNEL", LaunchKind::kTritonKernel);
  py::class_<OpenLaunch>(module, "OpenLaunch")
      .def(py::init(&open_opaque_launch))
      .def("end", [](OpenLaunch& call, const py::list& outputs) { call.end(values_in(outputs)); })
      .def("ignore_ops_inside", &OpenLaunch::ignore_ops_inside)
      .def("fail", &OpenLaunch::fail);
  py::class_<CompiledGraph>(module, "CompiledGraph")
      .def(py::init([](std::string text, std::string call_sites, std::vector<std::string> constants,
                       std::vector<int64_t> written, bool backward) {
        return CompiledGraph({std::move(text), std::move(call_sites), std::move(constants),
                              std::move(written), backward});
      }))
      .def("call", [](CompiledGraph& graph, const py::list& inputs) {
        return std::make_unique<OpenLaunch>(graph, values_in(inputs));
      });
  py::class_<CudaGraph>(module, "CudaGraph")
      .def(py::init())
      .def("end_capture", &CudaGraph::end_capture);
  module.def("launch", [](const CudaGraph* graph) { return std::make_unique<OpenLaunch>(graph); });
}

}  // namespace torchrepro::python
