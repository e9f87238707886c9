#include "python/samples/census.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>

#include "python/samples/chunk_scanner.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

constexpr std::chrono::seconds kCensusTime(3);
constexpr std::chrono::milliseconds kResponseInterval(200);
constexpr size_t kMaxListedSamples = 1000;

// Adds a chunk's findings to the census. `first` is added to the chunk's indices.
void count_chunk(const ScannedChunk& chunk, int64_t first, const Shape& blamed,
                 SampleCensus& census) {
  census.checked -= chunk.unchecked;
  census.unchecked += chunk.unchecked;
  for (const auto& [sample, values] : chunk.found) {
    if (std::ranges::count(blamed, first + sample.index) > 0) continue;
    ++census.others;
    if (census.samples.size() < kMaxListedSamples) census.samples.push_back(first + sample.index);
  }
  std::ranges::sort(census.samples);
}

}  // namespace

void take_census(const CollatedCheck& check, const py::object& batch, const Shape& blamed,
                 SampleFindings& findings, const std::function<void()>& send) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + kCensusTime;
  const py::object& source = check.source();
  const bool is_iterable = source.attr("is_iterable").cast<bool>();
  // A single process cannot know how the items of several workers would be numbered.
  if (is_iterable && source.attr("workers").cast<int>() > 1) return;
  findings.fingerprint = source.attr("fingerprint")().cast<uint64_t>();
  send();

  SampleRequest request = check.request();
  request.defect.reference = findings.reference;
  request.defect.reference_layout = findings.reference_layout;
  const py::object chunks = batch.attr("chunks")(std::make_unique<ChunkScanner>(
      std::move(request), source, source.attr("batch_size").cast<size_t>()));
  SampleCensus census{.total = chunks.attr("total").cast<std::optional<int64_t>>()};
  const auto publish = [&] {
    findings.census = census;
    send();
  };
  auto next_response = Clock::now();
  for (const auto item : chunks.attr("read_here")()) {
    const auto [count, line] = item.cast<std::pair<int64_t, std::string>>();
    const int64_t first = is_iterable ? census.checked + census.unchecked : 0;
    census.checked += count;
    if (const auto chunk = from_line<ScannedChunk>(line))
      count_chunk(*chunk, first, blamed, census);
    const auto now = Clock::now();
    if (now > deadline && census.total != census.checked + census.unchecked) return publish();
    if (now < next_response) continue;
    publish();
    next_response = now + kResponseInterval;
  }
  census.reached_end = true;
  publish();
}

}  // namespace torchrepro::python
