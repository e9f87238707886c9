#include <sys/stat.h>
#include <xxhash.h>
#include <zstd.h>

#include <cstring>

#include "base/error.h"
#include "formats/file/container.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::testing {
namespace {

namespace fs = std::filesystem;

Value random_value(Random& random, int depth = 0) {
  switch (between(random, 0, depth < 2 ? 11 : 10)) {
    case 0: return {};
    case 1: return {between(random, 0, 1) == 1};
    case 2: return {between(random, INT64_MIN, INT64_MAX)};
    case 3: return {uint64_t{random()}};
    case 4: return {static_cast<double>(random()) / 7};
    case 5: return {std::complex<double>(1.5, static_cast<double>(random()))};
    case 6: return {std::string("a\0\xff\n\"", 5)};
    case 7: return {Device{"cuda", static_cast<int>(between(random, -1, 7))}};
    case 8: return {random_view(random, 1)};
    case 9:
      return {Sparse{SparseLayout::kCoo, {3, 4}, true, {random_view(random), random_view(random)}}};
    case 10: return {Opaque{"Stream"}};
    default: return {Value::List{random_value(random, depth + 1), random_value(random, depth + 1)}};
  }
}

Capture random_capture(Random& random) {
  Capture capture = small_capture();
  capture.frames = {{0, "a.py", "main", 3, "f()", false, "model.head"},
                    {1, "b.py", "f", 9, "", true}};
  for (int64_t count = between(random, 1, 20); count > 0; --count) {
    Op& op = capture.ops.emplace_back();
    op.arguments = {random_value(random)};
    op.results = {random_value(random), random_value(random)};
    op.ending = static_cast<Ending>(between(random, 0, 3));
    op.phase = static_cast<Phase>(between(random, 0, 2));
    op.watch = {static_cast<Watch::Kind>(between(random, 0, 2)), between(random, 0, 1) == 1};
    op.step = between(random, 0, INT64_MAX);
    op.frame = between(random, 0, 2);
    op.random_state = Blob(random_bytes(random, between(random, 0, 40)));
    const View view = random_view(random);
    op.snapshots = {{SnapshotKind::kDerived, view, Blob(random_bytes(random, byte_count(view)))}};
    op.batch = {{contiguous_view(0, DType::kInt64, {2}), 0, {between(random, 0, 99), -1}}};
  }
  return capture;
}

std::string read_error(const Bytes& bytes, const Limits& limits = {}) {
  try {
    from_bytes(bytes, limits);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

bool rejected_with(const Capture& capture, std::string_view words, const Limits& limits = {}) {
  return read_error(to_bytes(capture), limits).find(words) != std::string::npos;
}

TEST_CASE("collectives read back, and one with a frame that is not there is rejected") {
  Capture capture = small_capture();
  capture.collectives = {{"1", 2, 7, "all_reduce", 0, 3, 1, DType::kFloat32, {2, 5}, 10}};
  const Collective call = from_bytes(to_bytes(capture)).collectives.at(0);
  CHECK(std::tie(call.group, call.number, call.name, call.sizes, call.elements) ==
        std::tuple("1", 7, "all_reduce", Shape{2, 5}, 10));
  capture.collectives[0].frame = 9;
  CHECK(rejected_with(capture, "source line"));
}

TEST_CASE("loaders and findings read back, and findings that name nothing are rejected") {
  Capture capture = small_capture();
  capture.loaders = {{.dataset = "Reviews", .file = "a.py", .line = 7, .ordinal = 2}};
  capture.findings = {.kind = SampleFindings::Kind::kSuspects,
                      .op = 0,
                      .loader = 1,
                      .samples = {13},
                      .reference = 0,
                      .described = {{.index = 13, .files = {"x.png"}, .fields = {{"id", "4"}}}}};
  const Capture read = from_bytes(to_bytes(capture));
  CHECK(std::tie(read.loaders.at(0).dataset, read.loaders[0].line, read.loaders[0].ordinal) ==
        std::tuple("Reviews", 7, 2));
  CHECK((read.findings.op == 0 && read.findings.reference == 0));
  const SampleDescription& sample = read.findings.described.at(0);
  CHECK(std::tie(sample.files.at(0), sample.fields.at(0).text) == std::tuple("x.png", "4"));
  capture.findings.samples.clear();
  CHECK(rejected_with(capture, "findings without their samples"));
  capture.findings.loader = 2;
  CHECK(rejected_with(capture, "a DataLoader that it does not define"));
}

TEST_CASE("a capture reads back as it was written") {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Capture written = random_capture(random);
    const Capture read = from_bytes(to_bytes(written));
    REQUIRE(read.ops.size() == written.ops.size());
    for (size_t i = 0; i < read.ops.size(); ++i) {
      const Op& op = written.ops[i];
      CHECK(read.ops[i].arguments == op.arguments);
      CHECK(read.ops[i].results == op.results);
      CHECK(read.ops[i].ending == op.ending);
      CHECK(read.ops[i].step == op.step);
      CHECK(read.ops[i].watch.kind == op.watch.kind);
      CHECK(module_of(read, read.ops[i]) == (op.frame == 0 ? "" : "model.head"));
      CHECK(read.ops[i].snapshots[0].bytes.read_all() == op.snapshots[0].bytes.read_all());
    }
    CHECK(to_bytes(read) == to_bytes(written));
  }
}

TEST_CASE("a tensor may span many chunks, and be read from the middle") {
  const Capture written = small_capture(container::kChunkSize - 3);
  const Bytes expected = written.ops[0].snapshots[0].bytes.read_all();
  const Blob blob = from_bytes(to_bytes(written)).ops[0].snapshots[0].bytes;
  CHECK((blob.read_all() == expected));
  Bytes part(100);
  blob.read(container::kChunkSize - 50, part);
  CHECK(std::memcmp(part.data(), &expected[container::kChunkSize - 50], part.size()) == 0);
}

TEST_CASE("any part of a long tensor reads back, and no thread outlives the call") {
  constexpr int64_t kSize = 13 * container::kChunkSize + 20;
  const auto count_threads = [] {
    return std::distance(fs::directory_iterator("/proc/self/task"), fs::directory_iterator());
  };
  const auto threads = count_threads();
  Random random(0);
  Bytes expected = random_bytes(random, kSize);
  std::fill_n(&expected[3 * container::kChunkSize], 4 * container::kChunkSize, std::byte{7});
  Capture capture = small_capture(kSize / 4);
  capture.ops[0].snapshots[0].bytes = Blob(expected);
  Bytes file = to_bytes(capture);
  CHECK(std::ssize(file) < 10 * container::kChunkSize);
  const Blob blob = from_bytes(file).ops[0].snapshots[0].bytes;
  for (int trial = 0; trial < 20; ++trial) {
    const int64_t start = between(random, 0, 12) * container::kChunkSize + trial % 2;
    Bytes part(between(random, 1, kSize - start));
    blob.read(start, part);
    CHECK(std::memcmp(part.data(), &expected[start], part.size()) == 0);
  }
  // The kernel may list a thread for a moment after the thread has been joined.
  for (int tries = 0; tries < 1000 && count_threads() > threads; ++tries) ::usleep(1000);
  CHECK(count_threads() <= threads);
  file[file.size() - container::kChunkSize / 2] ^= std::byte{1};
  CHECK(read_error(file).find("chunk 12 fails its checksum") != std::string::npos);
}

TEST_CASE("bytes that would hardly shrink are stored as they are") {
  constexpr int64_t kSize = 2 * container::kChunkSize;
  const auto stored_share = [](std::byte varying_bits) {
    Random random(0);
    Bytes bytes = random_bytes(random, kSize);
    for (auto& byte : bytes) byte &= varying_bits;
    Capture capture = small_capture(kSize / 4);
    capture.ops[0].snapshots[0].bytes = Blob(bytes);
    return static_cast<double>(to_bytes(capture).size()) / kSize;
  };
  CHECK(stored_share(std::byte{0x7f}) >= 1);
  CHECK(stored_share(std::byte{0x0f}) < 0.6);
}

TEST_CASE("bytes that are lost while they are written become an unsaved snapshot") {
  Capture capture = small_capture(container::kChunkSize);
  auto& snapshots = capture.ops[0].snapshots;
  snapshots.push_back(snapshots[0]);
  snapshots[0].bytes = Blob(snapshots[1].bytes.size(), [](int64_t offset, std::span<std::byte>) {
    if (offset > 0) throw BlobLost("gone");
  });
  const auto read = from_bytes(to_bytes(capture)).ops[0].snapshots;
  CHECK(read[0].bytes.empty());
  CHECK((read[1].bytes.read_all() == snapshots[1].bytes.read_all()));
}

TEST_CASE("every cut and every flipped bit is rejected, by the file's name") {
  const Bytes whole = to_bytes(small_capture());
  for (size_t at = 0; at < whole.size(); ++at) {
    CHECK(read_error({whole.begin(), whole.begin() + at}).starts_with("cannot read test.repro: "));
    for (int bit = 0; bit < 8; ++bit) {
      Bytes flipped = whole;
      flipped[at] ^= std::byte{1} << bit;
      CHECK(read_error(flipped).starts_with("cannot read test.repro: "));
    }
  }
}

TEST_CASE("a newer format version says to upgrade") {
  Bytes bytes = to_bytes(small_capture());
  bytes[sizeof(container::Magic)] = std::byte{container::kVersion + 1};
  CHECK(read_error(bytes).ends_with("Upgrade torchrepro."));
}

TEST_CASE("a trace that breaks a rule of the schema is rejected") {
  Capture capture = small_capture();
  Op& op = capture.ops[0];
  View& view = *op.arguments[0].as<View>();
  const auto after = [&](auto&& /*edit*/, std::string_view words) {
    return rejected_with(capture, words);
  };
  SECTION("storage") { CHECK(after(view.storage = 2, "a storage that does not exist")); }
  SECTION("dtype") { CHECK(after(view.dtype = DType{13}, "an unknown dtype")); }
  SECTION("stride") { CHECK(after(view.strides = {-1}, "a negative size or stride")); }
  SECTION("rank") { CHECK(after(view.strides = {1, 1}, "a malformed tensor")); }
  SECTION("overflow") { CHECK(after(view.strides = {INT64_MAX / 4}, "size overflows")); }
  SECTION("operator") { CHECK(after(op.operator_id = 1, "an op that it does not define")); }
  SECTION("arguments") { CHECK(after(op.arguments.emplace_back(), "wrong number of arguments")); }
  SECTION("frame") { CHECK(after(op.frame = 1, "a source line that does not exist")); }
  SECTION("stack") { CHECK(after(capture.frames = {{1}}, "a stack that loops")); }
  SECTION("phase") { CHECK(after(op.phase = Phase{9}, "an unknown enumerator")); }
  SECTION("name") {
    CHECK(after(capture.operators[0].name = "aten::a();b", "a malformed op name"));
  }
  SECTION("bytes") {
    CHECK(after(op.snapshots[0].bytes = Blob(Bytes(5)), "wrong number of bytes"));
  }
  SECTION("watch") {
    CHECK(after(op.watch = {Watch::Kind::kMakes, true, 1}, "a watch on an argument"));
  }
  SECTION("batch") { CHECK(after(op.batch = {{view, 0, {1}}}, "wrong number of samples")); }
}

TEST_CASE("a capture past a limit is rejected with both numbers") {
  Capture capture = small_capture();
  CHECK(rejected_with(capture, "1 ops, over the limit of 0", {.ops = 0}));
  CHECK(rejected_with(capture, "1 dimensions, over the limit of 0", {.rank = 0}));
  CHECK(rejected_with(capture, "bytes, over the limit of 64", {.trace_bytes = 64}));
  CHECK(rejected_with(capture, "24 bytes, over the limit of 23", {.tensor_bytes = 23}));
  capture.ops[0].results = {{Value::List{{Value::List{}}}}};
  CHECK(rejected_with(capture, "2 levels of lists", {.nesting = 1}));
}

// Returns a capture file that holds any bytes as its trace, with a valid checksum.
Bytes file_around(std::span<const std::byte> trace) {
  Bytes packed(ZSTD_compressBound(trace.size()));
  packed.resize(ZSTD_compress(packed.data(), packed.size(), trace.data(), trace.size(), 1));
  const container::Header header;
  const container::Trailer trailer{
      packed.size(), trace.size(),
      XXH3_64bits(packed.data(), packed.size()) ^ container::checksum_mask()};
  Bytes file;
  for (const auto part : {std::as_bytes(std::span<const container::Header>(&header, 1)),
                          std::as_bytes(std::span(packed)),
                          std::as_bytes(std::span<const container::Trailer>(&trailer, 1))}) {
    file.insert(file.end(), part.begin(), part.end());
  }
  return file;
}

TEST_CASE("a small file cannot ask for much memory") {
  const Bytes bomb = file_around(Bytes(64 << 20));
  CHECK(bomb.size() < 10'000);
  CHECK(read_error(bomb).find("its trace unpacks to over 1000 times its size") !=
        std::string::npos);
  CHECK(read_error(bomb, {.expansion = 100'000}).find("malformed") != std::string::npos);

  // The message claims a long list of ops of size zero. The list's only word holds their count.
  constexpr uint64_t kOps = 30'000;
  std::vector<uint64_t> words = {0, 5ULL << 48U, 0, 0, 0, 0, 1 | 7ULL << 32U, kOps << 2U};
  words.resize(kOps);
  words[0] = (words.size() - 1) << 32U;
  CHECK(read_error(file_around(std::as_bytes(std::span(words))))
            .find("more items than its bytes can hold") != std::string::npos);
}

// This hidden test writes the fuzzer's first inputs for tools/fuzz. tests/fuzz/reader.cpp describes
// the "parts" format.
TEST_CASE("seeds for the fuzzer", "[.][seeds]") {
  const char* folder = std::getenv("TORCHREPRO_SEEDS");
  REQUIRE(folder != nullptr);
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const Bytes whole = to_bytes(random_capture(random));
    container::Trailer trailer;
    std::memcpy(static_cast<void*>(&trailer), &whole[whole.size() - sizeof trailer],
                sizeof trailer);
    const size_t trace_at = whole.size() - sizeof trailer - trailer.packed_size;
    const auto chunk_bytes = static_cast<uint32_t>(trace_at - sizeof(container::Header));
    std::string parts(sizeof chunk_bytes + chunk_bytes + trailer.size, '\0');
    std::memcpy(parts.data(), &chunk_bytes, sizeof chunk_bytes);
    std::memcpy(&parts[sizeof chunk_bytes], &whole[sizeof(container::Header)], chunk_bytes);
    REQUIRE(ZSTD_decompress(&parts[sizeof chunk_bytes + chunk_bytes], trailer.size,
                            &whole[trace_at], trailer.packed_size) == trailer.size);
    write_text_file(fs::path(folder) / ("parts-" + std::to_string(seed)), parts);
    write_text_file(fs::path(folder) / ("whole-" + std::to_string(seed)),
                    {reinterpret_cast<const char*>(whole.data()), whole.size()});
  }
}

TEST_CASE("files are private, whole, and never replace another capture") {
  const fs::path folder =
      fs::temp_directory_path() / ("torchrepro-test-" + std::to_string(::getpid()));
  fs::create_directory(folder);
  {
    const PendingFile abandoned(folder);
  }
  CHECK(fs::is_empty(folder));
  write_capture(small_capture(), folder / "a.repro");
  CHECK(fs::status(folder / "a.repro").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(PendingFile(folder).publish_beside(folder / "a.repro") == folder / "a-2.repro");
  CHECK(read_capture(folder / "a.repro").ops.size() == 1);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace torchrepro::testing
