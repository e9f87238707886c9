#pragma once

#include <cstddef>
#include <functional>
#include <future>

// Spreads the packing and unpacking of chunks over threads. The callers fork later, so there is no
// pool: each thread ends before the function that started it returns.
namespace torchrepro::container {

// Returns how many threads may work on chunks at once, which is at least 1.
size_t count_threads();

// Runs the work on a new thread. If no thread can be started, the work runs in the future's `get`.
// The future's destructor waits for the thread.
std::future<void> start_thread(std::function<void()> work);

// Splits the chunks [begin, end) into runs, and calls `work` for the runs side by side. Rethrows
// the exception of the first run that has one.
void for_runs_of_chunks(size_t begin, size_t end, const std::function<void(size_t, size_t)>& work);

}  // namespace torchrepro::container
