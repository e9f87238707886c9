#include "recorder/harvest/harvester.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "base/debug_log.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "formats/writer.h"
#include "recorder/harvest/assemble.h"
#include "recorder/harvest/ending.h"
#include "recorder/harvest/machine_facts.h"
#include "recorder/harvest/sources.h"

namespace torchrepro::harvest {
namespace {

namespace fs = std::filesystem;
using journal::State;

// The most processes kept in `silent_`. Each keeps its journal in memory.
constexpr size_t kMostWithoutStatus = 16;

constexpr int64_t kLargeTensor = 256 << 10;

// The tensor bytes kept for a rank that failed only because another did.
constexpr int64_t kSecondaryFailureBytes = 512 << 10;

std::string random_name() {
  std::random_device random;
  return fmt::format("torchrepro-{}-{:08x}{:08x}", ::getpid(), random(), random());
}

std::string file_name(const Capture& capture) {
  std::string name;
  for (const char letter : fs::path(fact(capture, facts::kProgram)).stem().string().substr(0, 64)) {
    name += is_identifier({&letter, 1}) ? letter : '_';
  }
  if (name.empty() || name.starts_with('_')) name = "job";
  if (const auto job = fact(capture, facts::kJob); is_identifier(job)) name += "-job" + job;
  if (const auto rank = fact(capture, facts::kRank); is_identifier(rank)) name += "-rank" + rank;
  return fmt::format("{}-step{}.repro", name, capture.ops.back().step);
}

fs::path publish(const Capture& capture, const fs::path& folder) {
  fs::create_directories(folder);
  PendingFile file(folder);
  write_capture(capture, file.descriptor());
  auto path = file.publish_beside(folder / file_name(capture));
  debug_log("wrote {}", path.string());
  return path;
}

// Drops large snapshots, and small ones once they exceed `total`. Returns whether it dropped any.
bool drop_large_tensors(Capture& capture, int64_t total = INT64_MAX) {
  bool dropped = false;
  for (auto& op : capture.ops) {
    for (auto& snapshot : op.snapshots) {
      if (snapshot.bytes.size() < kLargeTensor && snapshot.bytes.size() <= total) {
        total -= snapshot.bytes.size();
        continue;
      }
      // Marked unverified, so that replay discards the bytes that it holds for this input, which
      // may be stale.
      if (snapshot.kind == SnapshotKind::kInput) snapshot.kind = SnapshotKind::kUnverified;
      snapshot.bytes = {};
      dropped = true;
    }
  }
  return dropped;
}

LateReader late_reader(int socket) {
  return [socket, answering = std::make_shared<bool>(true)](const journal::Version& version,
                                                            const journal::Region& region) {
    return Blob(region.size(), [=](int64_t skip, std::span<std::byte> into) {
      bool found = false;
      *answering = *answering &&
                   handover::send_value(
                       socket, handover::Request{version, region, skip, std::ssize(into)}) &&
                   handover::receive_value(socket, found) &&
                   (!found || handover::receive_bytes(socket, into));
      if (!*answering || !found) throw BlobLost("the process no longer has these bytes");
    });
  };
}

std::string read_refusal(int socket) {
  std::string text(1024, '\0');
  text.resize(std::max<ssize_t>(::recv(socket, text.data(), text.size(), MSG_WAITALL), 0));
  return text;
}

}  // namespace

Harvester::Harvester(fs::path folder, RefusalListener on_refusal)
    : folder_(std::move(folder)),
      on_refusal_(std::move(on_refusal)),
      socket_name_(random_name()),
      listener_(handover::listen(socket_name_)) {}

void Harvester::serve_until(int readable) {
  while (serve(readable, -1)) {
  }
}

bool Harvester::serve_only(handover::Peer peer) {
  Process process{std::move(peer), fs::file_time_type::clock::now(), nullptr};
  for (pollfd watch{process.peer.socket.get(), POLLIN, 0};
       TEMP_FAILURE_RETRY(::poll(&watch, 1, -1)) > 0 && receive_from(process);) {
  }
  const bool waits = !process.journal;
  handle_exit(std::move(process));
  return waits;
}

bool Harvester::serve(int readable, int timeout) {
  std::vector<pollfd> watched = {{readable, POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  for (const auto& process : living_) watched.push_back({process.peer.socket.get(), POLLIN, 0});
  const auto ready = TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout));
  if (checked(ready, "cannot wait for the job") == 0 || watched[0].revents != 0) return false;
  auto process = living_.begin();
  for (const auto& watch : std::span(watched).subspan(2)) {
    if (watch.revents == 0 || receive_from(*process)) {
      ++process;
    } else {
      handle_exit(std::move(*process));
      process = living_.erase(process);
    }
  }
  while (auto peer = handover::accept(listener_.get())) {
    living_.push_back({std::move(*peer), fs::file_time_type::clock::now(), nullptr});
  }
  return true;
}

// Returns whether the process may send more messages.
bool Harvester::receive_from(Process& process) {
  const int socket = process.peer.socket.get();
  auto message = handover::Message::kNotRecording;
  Descriptor attached;
  if (!handover::receive(socket, message, attached)) return false;
  if (message == handover::Message::kNotRecording) {
    note_refusal(read_refusal(socket));
  } else if (message == handover::Message::kFailed && process.journal) {
    write(process, /*alive=*/true);
    handover::send_value(socket, handover::Request{});
  } else if (message == handover::Message::kJournal) {
    try {
      process.journal = std::make_unique<JournalReader>(attached);
      ++harvest_.recorded_processes;
      debug_log("process {} has handed over its journal", process.peer.pid);
      return true;
    } catch (const std::exception& error) {
      note_refusal(error.what());
    }
  }
  return false;
}

void Harvester::note_refusal(const std::string& reason) {
  if (harvest_.refusals.insert(reason).second) on_refusal_(reason);
}

void Harvester::handle_exit(Process process) {
  if (!process.journal) return;
  const auto& header = process.journal->header();
  const State state = header.state;
  if (state == State::kRunning) {
    debug_log("process {} has gone without saying how. It gets a capture if the command fails",
              process.peer.pid);
    process.peer.socket = {};
    process.gone = std::chrono::system_clock::now();
    ended_without_status_.push_back(std::move(process));
    if (ended_without_status_.size() > kMostWithoutStatus) ended_without_status_.pop_front();
  } else if (state == State::kExited) {
    const bool by_interrupt = interrupted_ || header.code == 128 + SIGINT;
    debug_log("process {} exited with {}{}", process.peer.pid, header.code,
              by_interrupt ? " after Ctrl-C, and gets no capture" : "");
    if (!by_interrupt) write(process, /*alive=*/false);
  } else if (state == State::kClean) {
    debug_log("process {} ended its recording with no failure, and gets no capture",
              process.peer.pid);
  } else {
    write(process, /*alive=*/false);
  }
}

void Harvester::write(Process& process, bool alive, std::optional<int> wait_status) {
  const auto journal = std::move(process.journal);
  try {
    auto capture = assemble(*journal, alive ? late_reader(process.peer.socket.get()) : nullptr);
    if (capture.ops.empty()) {
      debug_log("process {} failed before it ran an op, and gets no capture", process.peer.pid);
      ++harvest_.failed_before_any_op;
      return;
    }
    add_ending(capture, journal->header(), wait_status,
               process.gone.value_or(std::chrono::system_clock::now()));
    add_sources(capture, process.started);
    add_machine_facts(capture);
    debug_log(
        "process {} ended with \"{}\". Its capture has {} ops, and {} were dropped. Tensors that "
        "were left out {}",
        process.peer.pid, first_line(fact(capture, facts::kReported)), capture.ops.size(),
        journal->header().ops_dropped, alive ? "are asked for now" : "are lost with it");
    if (is_secondary_failure(capture) && drop_large_tensors(capture, kSecondaryFailureBytes))
      debug_log("its large tensors are dropped, since it only followed another process's failure");
    try {
      harvest_.captures.push_back(publish(capture, folder_));
    } catch (const std::system_error& error) {
      // The labels and indices alone may still fit on a disk that is nearly full.
      if (!drop_large_tensors(capture)) throw;
      harvest_.captures.push_back(publish(capture, folder_));
      harvest_.write_errors.push_back(
          fmt::format("large tensors were left out of the capture: {}", error.what()));
    }
  } catch (const std::exception& error) {
    harvest_.write_errors.push_back(
        fmt::format("process {} failed, but left no capture: {}", process.peer.pid, error.what()));
  }
}

Harvest Harvester::finish(int pid, int wait_status) {
  while (serve(-1, 0)) {
  }
  // A child of the job may still hold the socket of the command's own process.
  for (auto& process : living_) {
    if (process.peer.pid == pid) handle_exit(std::move(process));
  }
  living_.clear();
  const bool by_interrupt = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGINT
                                                     : WEXITSTATUS(wait_status) == 128 + SIGINT;
  if (wait_status != 0 && !interrupted_ && !by_interrupt) {
    for (auto& process : ended_without_status_) {
      write(process, /*alive=*/false,
            process.peer.pid == pid ? std::optional(wait_status) : std::nullopt);
    }
  }
  ended_without_status_.clear();
  return std::move(harvest_);
}

}  // namespace torchrepro::harvest
