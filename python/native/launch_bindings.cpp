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
using recorder::TritonSource;

// Converts Python objects to IValues. Anything but a tensor, an int or a float becomes None.
std::vector<c10::IValue> values_in(const py::list& objects) {
  std::vector<c10::IValue> values;
  values.reserve(objects.size());
  for (const auto object : objects) {
    int overflow = 0;
    if (THPVariable_Check(object.ptr())) {
      values.emplace_back(THPVariable_Unpack(object.ptr()));
    } else if (PyLong_CheckExact(object.ptr())) {
      const int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
      values.push_back(overflow == 0 ? c10::IValue(number) : c10::IValue());
    } else if (PyFloat_CheckExact(object.ptr())) {
      values.emplace_back(PyFloat_AS_DOUBLE(object.ptr()));
    } else {
      values.emplace_back();
    }
  }
  return values;
}

// Opens a launch of compiled code whose ops are unknown, so that only its tensor arguments are
// recorded.
std::unique_ptr<OpenLaunch> open_opaque_launch(const std::string& name, const py::list& inputs,
                                               const py::list& may_be_written) {
  std::vector<at::Tensor> written;
  for (const auto& value : values_in(may_be_written)) {
    if (value.isTensor()) written.push_back(value.toTensor());
  }
  auto tensors = values_in(inputs);
  std::erase_if(tensors, [](const c10::IValue& value) { return !value.isTensor(); });
  return std::make_unique<OpenLaunch>(name, std::move(tensors), std::move(written));
}

using PartOfSource = std::tuple<int, std::string, int>;

TritonSource triton_source(std::string name, std::string source,
                           const std::vector<std::pair<std::string, bool>>& parameters,
                           const std::vector<PartOfSource>& parts) {
  TritonKernel kernel{std::move(name), std::move(source)};
  for (const auto& [parameter, is_written] : parameters)
    kernel.parameters.push_back({parameter, is_written ? Access::kReadWrite : Access::kRead});
  for (const auto& [source_line, file, line] : parts)
    kernel.parts.push_back({source_line, file, line});
  return TritonSource(std::move(kernel));
}

// `convert` turns an argument that is no plain number, tensor or None into a Python expression, or
// else into the tensor that the argument wraps.
std::unique_ptr<OpenLaunch> open_triton_launch(TritonSource& source, const py::list& objects,
                                               const Shape& grid, const py::function& convert) {
  auto arguments = values_in(objects);
  bool is_repeatable = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const py::handle object = objects[i];
    if (PyBool_Check(object.ptr())) {
      arguments[i] = object.ptr() == Py_True;
    } else if (arguments[i].isNone() && !object.is_none()) {
      const py::object converted = convert(object);
      const bool is_tensor = THPVariable_Check(converted.ptr());
      arguments[i] = is_tensor ? c10::IValue(THPVariable_Unpack(converted.ptr()))
                               : c10::IValue(converted.cast<std::string>());
      is_repeatable &= !is_tensor;
    }
  }
  return std::make_unique<OpenLaunch>(source, arguments, grid, is_repeatable);
}

}  // namespace

void define_launch_classes(py::module_& module) {
  py::class_<OpenLaunch>(module, "OpenLaunch")
      .def(py::init(&open_opaque_launch))
      .def("end", [](OpenLaunch& call, const py::list& outputs) { call.end(values_in(outputs)); })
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
  py::class_<TritonSource>(module, "TritonSource")
      .def(py::init(&triton_source))
      .def("call", &open_triton_launch);
  py::class_<CudaGraph>(module, "CudaGraph")
      .def(py::init())
      .def("end_capture",
           [](CudaGraph& graph) {
             py::list borrowed;
             for (const auto& [number, tensor] : graph.end_capture())
               borrowed.append(py::make_tuple(
                   number, py::reinterpret_steal<py::object>(THPVariable_Wrap(tensor))));
             return borrowed;
           })
      .def("note_freed", [](CudaGraph& graph, size_t number, py::handle /*reference*/) {
        graph.note_freed(number);
      });
  module.def("launch", [](const CudaGraph* graph) { return std::make_unique<OpenLaunch>(graph); });
}

}  // namespace torchrepro::python
