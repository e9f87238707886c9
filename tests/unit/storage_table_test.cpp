#include "recorder/encoding/storage_table.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "base/assertion.h"
#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

c10::Storage host_storage(int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), /*resizable=*/true};
}

int64_t dead_entries(const StorageTable& table) {
  return std::ranges::count_if(
      table.entries(), [](const Tracked& entry) { return entry.owner && entry.owner->expired(); });
}

TEST_CASE("a large host tensor frees the headers of dead storages, and a small one does not") {
  StorageTable table;
  std::vector<c10::Storage> storages;
  for (int i = 0; i < 60; ++i) table.track(storages.emplace_back(host_storage(4)));
  const uint64_t last_id = table.track(storages.back()).id;
  storages.erase(storages.begin(), storages.begin() + 30);

  table.track(storages.emplace_back(host_storage(4)));
  CHECK(dead_entries(table) == 30);
  table.track(storages.emplace_back(host_storage(4 << 20)));
  CHECK(dead_entries(table) == 0);
  CHECK(table.track(storages[29]).id == last_id);
}

TEST_CASE("a new storage inherits nothing from the dead weight whose entry it takes") {
  StorageTable table;
  Tracked& weight = table.track(host_storage(4));
  weight.is_trained = true;
  const c10::Storage activation = host_storage(4);
  REQUIRE(&table.track(activation) == &weight);
  CHECK_FALSE(table.track(activation).is_trained);
}

TEST_CASE("invalidating an entry that tracks no storage is an internal error") {
  StorageTable table;
  Tracked unused;
  CHECK_THROWS_AS(table.invalidate(unused), InternalError);
}

}  // namespace
}  // namespace torchrepro::recorder
