// Defines torchrepro._native, the extension module that every recorded process loads.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "base/debug_log.h"
#include "base/openmp_binding.h"
#include "base/python_source.h"
#include "base/text.h"
#include "python/native/backward_hook.h"
#include "python/native/batches.h"
#include "python/native/cause_hooks.h"
#include "python/native/composite_calls.h"
#include "python/native/frames.h"
#include "python/native/function_hook.h"
#include "python/native/interception.h"
#include "python/native/launch_bindings.h"
#include "python/native/loader_hooks.h"
#include "python/native/module_paths.h"
#include "python/native/optimizer_history.h"
#include "python/native/optimizer_hooks.h"
#include "python/native/sample_child.h"
#include "python/native/source_lines.h"
#include "recorder/active_recording.h"
#include "recorder/block.h"
#include "recorder/interception/nan_guard.h"

namespace py = pybind11;
namespace python = torchrepro::python;
namespace recorder = torchrepro::recorder;

namespace {

// Wraps a function so that its errors stop the recording, and do not reach the job's DataLoader.
template <typename Result, typename... Args>
auto guarded(Result (*function)(Args...)) {
  return [function](Args... arguments) {
    try {
      return function(arguments...);
    } catch (const std::exception& error) {
      recorder::stop_after_error(error);
      return Result();
    }
  };
}

std::vector<at::Tensor> tensors_among(const py::list& values) {
  std::vector<at::Tensor> tensors;
  for (const auto value : values) {
    if (THPVariable_Check(value.ptr())) tensors.push_back(THPVariable_Unpack(value.ptr()));
  }
  return tensors;
}

// Converts an _errors.Failure.
recorder::Exception exception_of(const py::tuple& parts) {
  return {parts[0].cast<std::string>(), parts[1].cast<std::string>(), parts[2].cast<std::string>(),
          python::identity_of_exception(parts[3].ptr())};
}

// Calls `end` without the GIL, and returns the capture's path and the report's text.
template <typename End>
std::pair<py::bytes, py::bytes> report_of(const End& end) {
  const auto report = [&] {
    const py::gil_scoped_release released;
    return end();
  }();
  return {py::bytes(report.capture), py::bytes(report.text)};
}

}  // namespace

// torchrepro/_native.pyi has the types. Texts that come from the job are passed as bytes, since a
// str may hold surrogates that UTF-8 cannot encode.
PYBIND11_MODULE(_native, module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("register_module_type", [](py::handle type, py::handle code) {
    python::register_module_type(type.ptr(), code.ptr());
  });
  module.def("start", [](const torchrepro::Facts& facts) {
    recorder::start_under_record(facts, python::frame_source(facts));
  });
  module.def("function_name", [](py::handle code) {
    return py::handle(static_cast<PyObject*>(torchrepro_function_name(code.ptr())));
  });
  module.def("debug_log", [](const std::string& text) { torchrepro::debug_log("{}", text); });
  module.def("is_recording", &recorder::is_recording);
  module.def("set_fact", &recorder::set_fact);
  module.def("note_causes", [](const std::string& causes, py::handle error) {
    recorder::note_causes(causes, python::identity_of_exception(error.ptr()));
  });
  module.def("note_thread_error", [](py::handle error) {
    recorder::note_thread_error(python::identity_of_exception(error.ptr()));
  });
  module.def("raised_by_op", &recorder::raised_by_op);
  module.def("check_devices", &recorder::check_devices);
  module.def("flush_capture_requests", &recorder::flush_capture_requests, WithoutGil());
  module.def("capture_step", &recorder::capture_step);
  module.def("note_finite_step", &recorder::note_finite_step);
  module.def("listen_for_exit", &python::listen_for_exit);
  module.def("listen_for_uncaught", &python::listen_for_uncaught);
  module.attr("Interceptor") = python::make_interceptor_type();
  module.def("end_step", &recorder::end_step);
  module.def("hold_window", &recorder::hold_window);
  module.def("first_non_finite", [](const py::list& tensors) {
    return recorder::first_non_finite(tensors_among(tensors));
  });
  module.def("is_capturing_cuda_graph", [](const py::list& tensors) {
    return recorder::is_capturing_cuda_graph(tensors_among(tensors));
  });
  module.def("note_nan_guard_stop",
             [](const py::list& tensors, size_t index, const std::string& name) {
               recorder::note_nan_guard_stop(tensors_among(tensors).at(index), name);
             });
  python::define_launch_classes(module);
  python::define_function_hooks(module);
  module.def("read_generated_code_with",
             [](py::object reader) { python::read_generated_code_with(reader.release().ptr()); });
  module.def("listen_for_argument_errors", &python::listen_for_argument_errors);
  module.def("note_python_argument_error", &python::note_python_argument_error);
  py::class_<recorder::Block>(module, "Block")
      .def(py::init([](const std::string& folder, const std::string& memory,
                       const std::string& rescue, bool full, bool nan,
                       const torchrepro::Facts& facts) {
        return std::make_unique<recorder::Block>(
            folder,
            recorder::Options{torchrepro::parse_memory(memory), full, nan, /*resumes=*/false,
                              rescue},
            facts, python::frame_source(facts));
      }))
      .def("end", [](recorder::Block& block) { return report_of([&] { return block.end(); }); })
      .def("fail", [](recorder::Block& block, const py::tuple& failure) {
        return report_of([&, exception = exception_of(failure)] { return block.fail(exception); });
      });
  module.def("finish", &recorder::finish);
  module.def("note_failure",
             [](const py::tuple& failure) { recorder::note_failure(exception_of(failure)); });
  module.def("notify_collector", &recorder::notify_collector, WithoutGil());
  module.def("prepare_to_exit", &recorder::prepare_to_exit, WithoutGil());
  module.def("finish_serving", &recorder::finish_serving, WithoutGil());
  python::define_optimizer_hooks(module);
  python::define_cause_hooks(module);
  module.def("used_optimizers", &python::used_optimizers);
  module.def("optimizer_values_at", &python::optimizer_values_at);
  module.def("optimizer_steps_before", &python::optimizer_steps_before);
  module.def("has_freed_optimizer_in_use_at", &python::has_freed_optimizer_in_use_at);
  module.def("has_swapped_weights", &python::has_swapped_weights);
  module.def("end_scaled_step", &recorder::end_scaled_step);
  module.def("note_restored_steps", &recorder::note_restored_steps);
  module.def("listen_for_backward", &python::listen_for_backward);
  module.def("note_loss_scaler", &recorder::note_loss_scaler);
  module.def("has_loss_scaler", &recorder::has_loss_scaler);
  module.def("note_own_device_memory", &recorder::note_own_device_memory);
  module.def("pause", &recorder::pause);
  module.def("resume", &recorder::resume);
  python::define_loader_hooks(module);
  module.def("find_rows", guarded(python::find_rows));
  module.def("error_count", &recorder::error_count);
  module.def("call_unbound",
             [](const py::function& start) { torchrepro::call_unbound([&] { start(); }); });
  module.def("is_installed", &torchrepro::is_installed);
  module.def("serve_requests_in_child", &python::serve_requests_in_child);
  module.attr("DropListener") = python::make_drop_listener_type();
}
