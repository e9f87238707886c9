#include "formats/file/threads.h"

#include <sys/resource.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace torchrepro::container {
namespace {

constexpr size_t kMostThreads = 8;
constexpr size_t kLeastChunksForThread = 2;
// A thread's stack counts against a replay's memory cap, so a tight cap allows fewer threads.
constexpr rlim_t kCapForEachThread = rlim_t{1} << 30U;

}  // namespace

size_t count_threads() {
  static const size_t cores = std::thread::hardware_concurrency();
  rlimit cap{};
  if (::getrlimit(RLIMIT_DATA, &cap) != 0) return 1;
  return std::clamp<size_t>(std::min<size_t>(cores, cap.rlim_cur / kCapForEachThread), 1,
                            kMostThreads);
}

std::future<void> start_thread(std::function<void()> work) {
  try {
    return std::async(std::launch::async, work);
  } catch (const std::system_error&) {
    return std::async(std::launch::deferred, std::move(work));
  }
}

void for_runs_of_chunks(size_t begin, size_t end, const std::function<void(size_t, size_t)>& work) {
  const size_t count = end - begin;
  const size_t runs = std::clamp<size_t>(count / kLeastChunksForThread, 1, count_threads());
  const auto start_of = [&](size_t run) { return begin + count * run / runs; };
  std::vector<std::future<void>> others;
  for (size_t run = 1; run < runs; ++run)
    others.push_back(start_thread([&, run] { work(start_of(run), start_of(run + 1)); }));
  work(begin, start_of(1));
  for (auto& other : others) other.get();
}

}  // namespace torchrepro::container
