#include "recorder/triggers/loss_history.h"

#include <cmath>

namespace torchrepro::recorder {
namespace {

constexpr uint64_t kMostLosses = 4096;
constexpr uint64_t kMostSamples = 1 << 18;

template <typename Item>
void push(std::vector<Item>& ring, uint64_t size, uint64_t& count, const Item& item) {
  ring.reserve(size);
  if (ring.size() < size) {
    ring.push_back(item);
  } else {
    ring[count % size] = item;
  }
  ++count;
}

void take_batch(journal::Loss& loss, const BatchSamples* batch) {
  const bool fits = batch != nullptr && batch->samples.size() <= kMostSamples / 16;
  loss.loader = batch != nullptr ? batch->loader : 0;
  loss.samples = fits ? batch->samples.size() : 0;
}

}  // namespace

uint64_t LossHistory::oldest() const { return entry_count_ - entries_.size(); }

void LossHistory::add(journal::Loss loss, const BatchSamples* batch) {
  take_batch(loss, batch);
  loss.value /= scale_;
  push(entries_, kMostLosses, entry_count_, {loss, sample_count_});
  for (uint32_t i = 0; i < loss.samples; ++i)
    push(samples_, kMostSamples, sample_count_, batch->samples[i]);
}

void LossHistory::set_learning_rate(int64_t step, double rate) {
  for (uint64_t end = entry_count_; end > oldest(); --end) {
    journal::Loss& loss = entries_[(end - 1) % kMostLosses].loss;
    if (loss.step != step) break;
    loss.learning_rate = rate;
  }
}

void LossHistory::set_scale(double scale) {
  if (!std::isnormal(scale)) return;
  for (uint64_t at = std::max(oldest(), count_at_scale_); at < entry_count_; ++at)
    entries_[at % kMostLosses].loss.value *= scale_ / scale;
  scale_ = scale;
  count_at_scale_ = entry_count_;
}

void LossHistory::write_to(Journal& journal, const journal::Loss* last,
                           const BatchSamples* last_batch) const {
  // In a small journal, the latest losses get half of the room that is left, and their samples get
  // a quarter.
  const auto room = static_cast<uint64_t>(journal.room(Need::kNormal));
  const uint64_t losses = std::min<uint64_t>(entries_.size(), room / 2 / sizeof(journal::Loss));
  const uint64_t samples = std::min<uint64_t>(samples_.size(), room / 4 / sizeof(int64_t));
  RecordBuffer body;
  for (uint64_t at = entry_count_ - losses; at < entry_count_; ++at) {
    auto [loss, first_sample] = entries_[at % kMostLosses];
    if (sample_count_ - first_sample > samples) loss.samples = 0;
    body.put(loss);
    for (uint32_t i = 0; i < loss.samples; ++i)
      body.put(samples_[(first_sample + i) % kMostSamples]);
  }
  if (last != nullptr) {
    journal::Loss loss = *last;
    take_batch(loss, last_batch);
    body.put(loss);
    for (uint32_t i = 0; i < loss.samples; ++i) body.put(last_batch->samples[i]);
  }
  if (!body.bytes().empty()) journal.append(journal::Kind::kLosses, body.bytes());
}

}  // namespace torchrepro::recorder
