#include "python/native/sample_child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/debug_log.h"
#include "recorder/recorder.h"
#include "recorder/service/interpreter_hooks.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kMaxTimeForSamples(5);
constexpr std::chrono::seconds kMaxTimeForState(15);
constexpr std::chrono::seconds kMaxTimeToCleanUp(3);
constexpr std::chrono::milliseconds kPollInterval(5);

PyObject* sample_responder = nullptr;
PyObject* state_responder = nullptr;
PyObject* fault_listener = nullptr;

// Runs the responder in the forked child, and exits.
[[noreturn]] void run_child(PyObject* responder, int request_file, int response_file) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGTERM, SIG_DFL);  // The job's own handler might save a checkpoint.
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  PyOS_AfterFork_Child();
  const bool responded =
      PyObject_CallFunction(responder, "ii", request_file, response_file) != nullptr;
  ::_exit(responded ? 0 : 1);
}

// Returns whether the child has ended. It does not reap the child, so the pid cannot be reused.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

bool ends_within(pid_t child, Clock::duration time) {
  const auto deadline = Clock::now() + time;
  while (!has_ended(child) && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
  return has_ended(child);
}

int raise_again(void* error) {
  const auto exception = py::reinterpret_steal<py::object>(static_cast<PyObject*>(error));
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  return -1;
}

// Runs the handlers of the signals that have arrived, and returns the exception that one has
// raised. A handler would otherwise run inside a library's hook for forks, where Python discards
// exceptions such as KeyboardInterrupt.
py::object handle_signals() {
  py::object raised;
  while (Py_MakePendingCalls() != 0) raised = py::error_already_set().value();
  return raised;
}

void respond_in_child(const protocol::Request& question, int request_file, int response_file) {
  const bool is_about_samples = question.kind == protocol::Request::Kind::kSamples;
  if (Py_IsInitialized() == 0) return;
  pid_t child = 0;
  {
    const py::gil_scoped_acquire held;
    const py::error_scope unwinding;  // A process may abort while an exception unwinds.
    py::object interruption = handle_signals();
    PyOS_BeforeFork();
    child = ::fork();
    if (child == 0)
      run_child(is_about_samples ? sample_responder : state_responder, request_file, response_file);
    PyOS_AfterFork_Parent();
    // Python makes this call when the job's own code runs again.
    if (interruption) Py_AddPendingCall(raise_again, interruption.release().ptr());
  }
  if (child < 0) return;
  ::setpgid(child, child);
  Clock::duration limit = is_about_samples ? kMaxTimeForSamples : kMaxTimeForState;
  if (question.size > 0)
    limit = std::min<Clock::duration>(limit, std::chrono::milliseconds(question.size));
  if (!ends_within(child, limit))
    debug_log("the child that answers the collector has taken too long");
  // A child that fetches samples is a supervisor. On SIGTERM it kills the processes that it has
  // started and removes their files.
  ::kill(child, SIGTERM);
  // Do not wait for a child that is stuck in the kernel, as it may be on a lost network drive.
  if (!ends_within(child, kMaxTimeToCleanUp)) ::kill(-child, SIGKILL);
  ::waitpid(child, nullptr, WNOHANG);
}

int call_fault_listener(void* /*unused*/) {
  Py_XDECREF(PyObject_CallNoArgs(fault_listener));
  PyErr_Clear();
  return 0;
}

void on_finalize(PyObject* self) {
  if (PyErr_Occurred() == nullptr) return;
  const py::error_scope unwinding;
  Py_XDECREF(PyObject_CallMethod(self, "dropped_during", "O", unwinding.type));
  PyErr_Clear();
}

}  // namespace

void serve_requests_in_child(py::object about_samples, py::object about_state,
                             py::object on_device_fault) {
  sample_responder = about_samples.release().ptr();
  state_responder = about_state.release().ptr();
  fault_listener = on_device_fault.release().ptr();
  recorder::interpreter_hooks = {
      .respond = respond_in_child,
      .on_device_fault = [] { Py_AddPendingCall(call_fault_listener, nullptr); },
      .let_other_threads_run =
          [] {
            if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) PyEval_SaveThread();
          },
      .stop_other_threads =
          [] {
            if (Py_IsInitialized() != 0) PyGILState_Ensure();
          }};
}

py::object make_drop_listener_type() {
  static std::array<PyType_Slot, 2> slots = {
      {{Py_tp_finalize, reinterpret_cast<void*>(on_finalize)}, {}}};
  static PyType_Spec spec = {"torchrepro._native.DropListener", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  return py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
}

}  // namespace torchrepro::python
