#include "python/native/thread_lines.h"

#include <Python.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include "python/native/frames.h"
#include "python/native/utf8.h"
#include "recorder/journal/collector_protocol.h"
#include "recorder/journal/thread_lines.h"
#include "recorder/service/quiet_thread.h"

namespace torchrepro::python {
namespace {

using protocol::ThreadLines;

constexpr size_t kMostLinesOfThread = 128;
constexpr std::chrono::seconds kTimeForGil(1);

// Returns the argument of a dataset's `__getitem__`, if the frame is one with an integer argument.
std::optional<int64_t> sample_index_in(void* frame, const ThreadLines::Line& line) {
  const auto* code = static_cast<const PyCodeObject*>(torchrepro_frame_code(frame));
  if (!line.function.ends_with("__getitem__") || code->co_argcount < 2 ||
      line.file.find("/torch/utils/data/") != std::string::npos) {
    return std::nullopt;
  }
  auto* index = static_cast<PyObject*>(torchrepro_frame_local(frame, 1));
  int overflow = 0;
  if (index == nullptr || !PyLong_CheckExact(index)) return std::nullopt;
  return PyLong_AsLongLongAndOverflow(index, &overflow);
}

ThreadLines lines_of_thread(const PyThreadState* thread) {
  ThreadLines found;
  std::optional<int64_t> outermost_index;
  for (void* frame = torchrepro_frame_of_thread(thread);
       frame != nullptr && found.lines.size() < kMostLinesOfThread;
       frame = torchrepro_calling_frame(frame)) {
    auto* code = static_cast<PyCodeObject*>(torchrepro_frame_code(frame));
    found.lines.push_back({utf8_of(code->co_filename),
                           utf8_of(static_cast<PyObject*>(torchrepro_function_name(code))),
                           PyCode_Addr2Line(code, torchrepro_frame_offset(frame))});
    if (const auto index = sample_index_in(frame, found.lines.back())) outermost_index = index;
    if (found.lines.back().file.ends_with("/data/_utils/fetch.py")) found.sample = outermost_index;
  }
  return found;
}

// No thread may run Python code meanwhile.
std::string describe_threads(unsigned long main_thread) {
  std::vector<ThreadLines> threads;
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
       thread != nullptr; thread = PyThreadState_Next(thread)) {
    ThreadLines found = lines_of_thread(thread);
    found.is_main = thread->thread_id == main_thread;
    if (!found.lines.empty()) threads.insert(threads.begin(), std::move(found));
  }
  return nlohmann::json(threads).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// A thread that hangs in C code may never give up the GIL. The frames are then read in a copy of
// the process, where nothing moves. The copy runs no handler of `fork`, and ends without a signal.
void answer_from_copy(int socket, unsigned long main_thread) {
  const auto child = static_cast<pid_t>(::syscall(SYS_clone, 0, 0, 0, 0, 0));
  if (child == 0) ::_exit(protocol::send_text(socket, describe_threads(main_thread)) ? 0 : 1);
  if (child < 0) return;
  // The collector closes the connection once it has the answer, or has given up.
  pollfd watch{socket, POLLIN, 0};
  ::poll(&watch, 1, -1);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, __WALL);
}

void answer(int socket, unsigned long main_thread) {
  const auto text = std::make_shared<std::promise<std::string>>();
  auto read = text->get_future();
  recorder::start_thread_without_signals([text, main_thread] {
    const auto gil = PyGILState_Ensure();
    text->set_value(describe_threads(main_thread));
    PyGILState_Release(gil);
  });
  if (read.wait_for(kTimeForGil) == std::future_status::ready) {
    protocol::send_text(socket, read.get());
  } else {
    answer_from_copy(socket, main_thread);
  }
}

Descriptor listen_for_collector(const std::string& collector, bool is_loader_worker) {
  if (!is_loader_worker)
    return protocol::listen(protocol::lines_socket_name(collector, ::getpid(), {}));
  for (int worker = 0;; ++worker) {
    try {
      return protocol::listen(protocol::lines_socket_name(collector, ::getppid(), worker));
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::address_in_use || worker + 1 == protocol::kMostLoaderWorkers)
        throw;
    }
  }
}

}  // namespace

void serve_thread_lines(bool is_loader_worker) {
  static pid_t serving_process = 0;  // A forked child does not inherit the thread.
  if (const pid_t pid = ::getpid(); std::exchange(serving_process, pid) == pid) return;
  const char* collector = std::getenv(protocol::kSocketVariable);
  if (collector == nullptr || std::getenv(protocol::kStallVariable) == nullptr) return;
  try {
    const unsigned long caller = PyThread_get_thread_ident();
    const unsigned long main_thread = ::syscall(SYS_gettid) == ::getpid() ? caller : 0;
    recorder::start_thread_without_signals(
        [main_thread,
         listener = GuardedDescriptor(listen_for_collector(collector, is_loader_worker))] {
          for (pollfd watch{listener.get(), POLLIN, 0};
               ::poll(&watch, 1, -1) > 0 && listener.get() >= 0;) {
            while (const auto peer = protocol::accept(watch.fd)) {
              if (Py_IsInitialized() != 0) answer(peer->socket.get(), main_thread);
            }
          }
        });
  } catch (const std::exception& error) {
    debug_log("this process cannot tell where its threads are: {}", error.what());
  }
}

}  // namespace torchrepro::python
