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

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kMostTime(5);
constexpr std::chrono::seconds kMostTimeToCleanUp(3);
constexpr std::chrono::milliseconds kBetweenLooks(5);

PyObject* answerer = nullptr;

[[noreturn]] void be_child(int question, int answer) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGTERM, SIG_DFL);  // The job's own handler might save a checkpoint.
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  PyOS_AfterFork_Child();
  const bool answered = PyObject_CallFunction(answerer, "ii", question, answer) != nullptr;
  ::_exit(answered ? 0 : 1);
}

// Until it is waited for, its number cannot be given to another process.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

bool ends_within(pid_t child, Clock::duration time) {
  const auto deadline = Clock::now() + time;
  while (!has_ended(child) && Clock::now() < deadline) std::this_thread::sleep_for(kBetweenLooks);
  return has_ended(child);
}

void answer_in_child(int question, int answer) {
  pid_t child = 0;
  {
    const py::gil_scoped_acquire held;
    PyOS_BeforeFork();
    child = ::fork();
    if (child == 0) be_child(question, answer);
    PyOS_AfterFork_Parent();
  }
  if (child < 0) return;
  ::setpgid(child, child);
  if (!ends_within(child, kMostTime)) debug_log("fetching the samples again has taken too long");
  // The child is a supervisor, which then kills what it has started and removes their files.
  ::kill(child, SIGTERM);
  // A child that is stuck in the kernel, as on a lost network drive, is not waited for.
  if (!ends_within(child, kMostTimeToCleanUp)) ::kill(-child, SIGKILL);
  ::waitpid(child, nullptr, WNOHANG);
}

void on_finalize(PyObject* self) {
  if (PyErr_Occurred() == nullptr) return;
  const py::error_scope unwinding;
  Py_XDECREF(PyObject_CallMethod(self, "dropped_during", "O", unwinding.type));
  PyErr_Clear();
}

}  // namespace

void serve_sample_requests_in_child(py::object function) {
  answerer = function.release().ptr();
  recorder::serve_sample_requests_with(answer_in_child);
}

py::object make_drop_listener_type() {
  static std::array<PyType_Slot, 2> slots = {
      {{Py_tp_finalize, reinterpret_cast<void*>(on_finalize)}, {}}};
  static PyType_Spec spec = {"torchrepro._native.DropListener", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  return py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
}

}  // namespace torchrepro::python
