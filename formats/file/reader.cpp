#include "formats/file/reader.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "formats/file/chunk_reader.h"
#include "formats/file/schema.h"
#include "formats/process_end.h"

namespace torchrepro {
namespace {

// No item of a valid capture takes this many times more bytes in memory than in the message.
constexpr size_t kMostGrowth = 8;
constexpr size_t kMostCollectives = 4096;

std::string text(capnp::Text::Reader in) { return {in.cStr(), in.size()}; }

// Turns the trace message into plain values, enforcing the rules that capture.capnp states.
class Decoder {
 public:
  Decoder(std::shared_ptr<ChunkReader> file, const Limits& limits, size_t trace_bytes)
      : file_(std::move(file)), limits_(limits), room_(kMostGrowth * trace_bytes) {}

  Capture decode(schema::Capture::Reader in) {
    file_->set_chunks(get_all<container::Chunk>(in.getChunks()));
    for (const auto entry : in.getFacts()) {
      capture_.facts[text(entry.getKey())] = text(entry.getValue());
    }
    capture_.operators = get_all<Operator>(in.getOperators());
    claim<Frame>(in.getFrames().size());
    for (const auto stored : in.getFrames()) capture_.frames.push_back(get(stored));
    capture_.storages = get_all<Storage>(in.getStorages());
    capture_.graph_runs = get_all<GraphRun>(in.getGraphRuns());
    within("its trace", "ops", in.getOps().size(), limits_.ops, "ops");
    capture_.loaders = get_all<Loader>(in.getLoaders());
    capture_.losses = get_all<Loss>(in.getLosses());
    const auto findings =
        std::as_bytes(std::span(in.getModelFindings().begin(), in.getModelFindings().size()));
    capture_.model_findings.assign(findings.begin(), findings.end());
    capture_.ops = get_all<Op>(in.getOps());
    capture_.findings = get(in.getFindings());
    capture_.triton_kernels = get_all<TritonKernel>(in.getTritonKernels());
    if (in.hasDeviceStop()) capture_.device_stop = get(in.getDeviceStop());
    capture_.live = get_all<LiveTensors>(in.getLive());
    require(in.getCollectives().size() <= kMostCollectives, "too many collectives");
    capture_.collectives = get_all<Collective>(in.getCollectives());
    if (in.hasEnd()) {
      capture_.end = get(in.getEnd());
    } else {
      classify_stored_end(capture_);
    }
    return std::move(capture_);
  }

 private:
  void require(bool holds, std::string_view otherwise) const {
    if (!holds) file_->fail(fmt::format("its trace has {}. The file is damaged.", otherwise));
  }

  void within(const std::string& subject, const std::string& unit, uint64_t found, int64_t limit,
              std::string_view name) const {
    if (std::cmp_greater(found, limit)) file_->fail(over_limit(subject, unit, found, limit, name));
  }

  // Charges `count` items to the memory budget. A crafted list may have items that take no bytes in
  // the message, although each item takes memory here.
  template <typename Item>
  size_t claim(size_t count) {
    require(count <= room_ / sizeof(Item), "more items than its bytes can hold");
    room_ -= count * sizeof(Item);
    return count;
  }

  template <typename Item, typename List>
  std::vector<Item> get_all(List in) {
    std::vector<Item> items;
    items.reserve(claim<Item>(in.size()));
    for (const auto item : in) items.push_back(get(item));
    return items;
  }

  template <typename Enum, typename Stored>
  Enum enumerator(Stored in, Enum last) const {
    require(static_cast<int>(in) <= static_cast<int>(last), "an unknown enumerator");
    return static_cast<Enum>(in);
  }

  [[nodiscard]] DType dtype(uint8_t code) const {
    const auto found = dtype_from_code(code);
    require(found.has_value(), "an unknown dtype");
    return found.value_or(DType::kUInt8);
  }

  [[nodiscard]] Shape shape(capnp::List<int64_t>::Reader in) const {
    within("a tensor", "dimensions", in.size(), limits_.rank, "rank");
    Shape values;
    for (const int64_t value : in) {
      require(value >= 0, "a negative size or stride");
      values.push_back(value);
    }
    return values;
  }

  [[nodiscard]] std::string identifier(capnp::Text::Reader in) const {
    require(is_identifier(text(in)), "a malformed name");
    return text(in);
  }

  [[nodiscard]] uint32_t frame(uint32_t number) const {
    require(number <= capture_.frames.size(), "a source line that does not exist");
    return number;
  }

  [[nodiscard]] uint32_t loader(uint32_t number) const {
    require(number <= capture_.loaders.size(), "a DataLoader that it does not define");
    return number;
  }

  [[nodiscard]] std::optional<size_t> op_numbered(uint32_t number) const {
    require(number <= capture_.ops.size(), "findings about an op that it does not have");
    return number > 0 ? std::optional<size_t>(number - 1) : std::nullopt;
  }

  static double get(double in) { return in; }
  static int64_t get(int64_t in) { return in; }
  static std::string get(capnp::Text::Reader in) { return text(in); }

  static container::Chunk get(schema::Chunk::Reader in) {
    return {in.getPackedSize(), in.getSize(), in.getChecksum()};
  }

  Blob get(schema::Blob::Reader in) {
    const int64_t start = in.getOffset();
    const int64_t size = in.getSize();
    require(start >= 0 && size >= 0 && size <= file_->data_size() - start,
            "bytes that lie outside the file");
    if (size == 0) return {};
    return {size, [file = file_, start](int64_t offset, std::span<std::byte> into) {
              file->read(start + offset, into);
            }};
  }

  Device get(schema::Device::Reader in) {
    require(in.getIndex() >= -1, "a negative device index");
    return {identifier(in.getType()), in.getIndex()};
  }

  Storage get(schema::Storage::Reader in) {
    return {get(in.getDevice()), in.getAlignment(), in.getWeight(), text(in.getMadeBy()),
            frame(in.getMadeAt())};
  }

  GraphRun get(schema::GraphRun::Reader in) {
    return {enumerator(in.getKind(), GraphRun::Kind::kCudaGraph), frame(in.getFrame()),
            in.getReturned(), in.getDynamic()};
  }

  Loss get(schema::Loss::Reader in) {
    const double rate = in.getLearningRate();
    return {in.getStep(),
            in.getValue(),
            frame(in.getFrame()),
            in.getTrained(),
            std::isfinite(rate) ? std::optional(rate) : std::nullopt,
            loader(in.getLoader()),
            get_all<int64_t>(in.getSamples())};
  }

  View get(schema::View::Reader in) {
    View view{in.getStorage(),        dtype(in.getDtype()), in.getOffset(),  shape(in.getSizes()),
              shape(in.getStrides()), in.getConjugate(),    in.getNegative()};
    require(view.storage < capture_.storages.size(), "a tensor in a storage that does not exist");
    require(view.offset >= 0 && view.sizes.size() == view.strides.size(), "a malformed tensor");
    int64_t bytes = info(view.dtype).size;
    int64_t end = view.offset;
    bool overflow = __builtin_add_overflow(end, 1, &end);
    for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
      const int64_t size = std::max<int64_t>(view.sizes[dim], 1);
      int64_t reach = 0;
      overflow |= __builtin_mul_overflow(bytes, size, &bytes);
      overflow |= __builtin_mul_overflow(size - 1, view.strides[dim], &reach);
      overflow |= __builtin_add_overflow(end, reach, &end);
    }
    overflow |= __builtin_mul_overflow(end, info(view.dtype).size, &end);
    require(!overflow, "a tensor whose size overflows");
    within("a tensor", "bytes", extent(view).end, limits_.tensor_bytes, "tensors");
    return view;
  }

  Sparse get(schema::Sparse::Reader in) {
    const auto layout = enumerator(in.getLayout(), SparseLayout::kBsc);
    require(in.getParts().size() == (layout == SparseLayout::kCoo ? 2 : 3),
            "a sparse tensor with parts missing");
    return {layout, shape(in.getSizes()), in.getCoalesced(), get_all<View>(in.getParts())};
  }

  Value get(schema::Value::Reader in) {
    switch (in.which()) {
      case schema::Value::NONE: return {};
      case schema::Value::BOOLEAN: return {in.getBoolean()};
      case schema::Value::INTEGER: return {in.getInteger()};
      case schema::Value::NATURAL: return {in.getNatural()};
      case schema::Value::REAL: return {in.getReal()};
      case schema::Value::COMPLEX:
        require(in.getComplex().size() == 2, "a malformed complex number");
        return {std::complex<double>(in.getComplex()[0], in.getComplex()[1])};
      case schema::Value::TEXT: return {text(in.getText())};
      case schema::Value::DEVICE: return {get(in.getDevice())};
      case schema::Value::VIEW: return {get(in.getView())};
      case schema::Value::SPARSE: return {get(in.getSparse())};
      case schema::Value::OPAQUE: return {Opaque{text(in.getOpaque())}};
      case schema::Value::LIST: {
        within("an argument", "levels of lists", ++nesting_, limits_.nesting, "nesting");
        Value list{get_all<Value>(in.getList())};
        --nesting_;
        return list;
      }
    }
    require(false, "an unknown kind of argument");
    return {};
  }

  Parameter get(schema::Operator::Parameter::Reader in) {
    return {identifier(in.getName()), enumerator(in.getAccess(), Access::kShapeOnly)};
  }

  Operator get(schema::Operator::Reader in) {
    const std::string name = text(in.getName());
    const size_t split = name.find("::");
    require(split != std::string::npos && is_identifier(name.substr(0, split)) &&
                is_identifier(name.substr(split + 2)),
            "a malformed op name");
    return {name, in.getOverload().size() == 0 ? "" : identifier(in.getOverload()),
            enumerator(in.getEffect(), Effect::kExternal), get_all<Parameter>(in.getParameters())};
  }

  Frame get(schema::Frame::Reader in) {
    require(in.getCaller() <= capture_.frames.size(), "a stack that loops");
    return {in.getCaller(),     text(in.getFile()), text(in.getFunction()), in.getLine(),
            text(in.getText()), in.getInstalled(),  text(in.getModule())};
  }

  Snapshot get(schema::Snapshot::Reader in) {
    Snapshot snapshot{enumerator(in.getKind(), SnapshotKind::kUnverified), get(in.getView()),
                      get(in.getBytes())};
    const int64_t size = snapshot.bytes.size();
    require(
        size == 0 || size == info(snapshot.view.dtype).size || size == byte_count(snapshot.view),
        "a tensor with the wrong number of bytes");
    return snapshot;
  }

  Extremes get(schema::Extremes::Reader in) {
    Extremes extremes{get(in.getView()), get(in.getValues()), in.getSmallestAt(),
                      in.getLargestAt()};
    const auto [first, last] = std::minmax(extremes.smallest_at, extremes.largest_at);
    require(extremes.values.size() == 2 * info(extremes.view.dtype).size && first >= 0 &&
                last < element_count(extremes.view.sizes),
            "extremes that lie outside their tensor");
    return extremes;
  }

  BatchTensor get(schema::BatchTensor::Reader in) {
    BatchTensor tensor{get(in.getView()), in.getDim(), {}};
    for (const int64_t sample : in.getSamples()) tensor.samples.push_back(sample);
    require(tensor.dim >= BatchTensor::kOneSample && tensor.dim < std::ssize(tensor.view.sizes),
            "a batch dimension that does not exist");
    const int64_t rows = tensor.dim < 0 ? 1 : tensor.view.sizes[tensor.dim];
    require(tensor.samples.empty() || std::ssize(tensor.samples) == rows,
            "a batch with the wrong number of samples");
    tensor.collator = {get_all<double>(in.getPadding()), get_all<double>(in.getInserted()),
                       in.getComputed()};
    tensor.edit = enumerator(in.getEdit(), BatchTensor::Edit::kInEarlierUse);
    tensor.edit_frame = frame(in.getEditFrame());
    tensor.field = text(in.getField());
    tensor.loader = loader(in.getLoader());
    tensor.batch = in.getBatch();
    return tensor;
  }

  template <typename Integer>
  static std::optional<Integer> unless_negative(Integer value) {
    return value >= 0 ? std::optional(value) : std::nullopt;
  }

  static Loader get(schema::Loader::Reader in) {
    return {text(in.getDataset()),
            in.getStream(),
            text(in.getFile()),
            in.getLine(),
            text(in.getText()),
            text(in.getFunction()),
            text(in.getIdentity()),
            in.getOrdinal(),
            unless_negative(in.getEarlierPasses()),
            text(in.getUnknownIterator())};
  }

  static SampleField get(schema::SampleDescription::Field::Reader in) {
    return {text(in.getName()), text(in.getText())};
  }

  SampleDescription get(schema::SampleDescription::Reader in) {
    return {in.getIndex(),
            text(in.getPart()),
            get_all<std::string>(in.getFiles()),
            text(in.getClassName()),
            get_all<SampleField>(in.getFields()),
            text(in.getDifference()),
            text(in.getError()),
            in.getPassedAgain()};
  }

  SampleCensus get(schema::SampleCensus::Reader in) {
    SampleCensus census{in.getChecked(),    in.getUnchecked(), unless_negative(in.getTotal()),
                        in.getReachedEnd(), in.getOthers(),    get_all<int64_t>(in.getSamples())};
    require(
        census.checked >= 0 && census.unchecked >= 0 && census.others >= std::ssize(census.samples),
        "impossible counts of samples");
    return census;
  }

  SampleFindings get(schema::SampleFindings::Reader in) {
    using Kind = SampleFindings::Kind;
    SampleFindings findings{enumerator(in.getKind(), Kind::kSuspects),
                            op_numbered(in.getOp()),
                            loader(in.getLoader()),
                            get_all<int64_t>(in.getSamples()),
                            unless_negative(in.getReference()),
                            get_all<SampleDescription>(in.getDescribed()),
                            text(in.getReferenceLayout()),
                            in.getByMajority(),
                            in.getFingerprint(),
                            in.hasCensus() ? std::optional(get(in.getCensus())) : std::nullopt,
                            text(in.getStopReason())};
    require(findings.kind < Kind::kBadValues || !findings.samples.empty(),
            "findings without their samples");
    return findings;
  }

  ProcessEnd get(schema::ProcessEnd::Reader in) {
    return {enumerator(in.getKind(), ProcessEnd::Kind::kChildFailed),
            enumerator(in.getError(), ErrorKind::kIllegalAddress), in.getSignal(),
            in.getDevicesHealthy()};
  }

  LiveTensors get(schema::LiveTensors::Reader in) {
    require(in.getBytes() >= 0 && in.getBytes() < int64_t{1} << 50, "an impossible size");
    require(in.getMadeBy() <= capture_.operators.size(), "an op that it does not define");
    return {get(in.getDevice()), in.getBytes(), in.getCount(),
            in.getMadeBy() > 0 ? std::optional(in.getMadeBy() - 1) : std::nullopt,
            frame(in.getFrame())};
  }

  Collective get(schema::Collective::Reader in) {
    require(in.getNumber() > 0 && in.getNumber() < int64_t{1} << 50, "an impossible count");
    return {text(in.getGroup()),  in.getGroupSize(), in.getNumber(),  identifier(in.getName()),
            frame(in.getFrame()), in.getStep(),      in.getTensors(), dtype(in.getDtype()),
            shape(in.getSizes()), in.getElements()};
  }

  static Parameter get(schema::TritonKernel::Parameter::Reader in) {
    return {text(in.getName()), in.getIsWritten() ? Access::kReadWrite : Access::kRead};
  }

  TritonKernel::Part get(schema::TritonKernel::Part::Reader in) {
    const auto [first, last] = std::minmax({in.getSourceLine(), in.getLine()});
    require(first >= 0 && last <= 1 << 30, "an impossible line");
    return {in.getSourceLine(), text(in.getFile()), in.getLine()};
  }

  TritonKernel get(schema::TritonKernel::Reader in) {
    return {text(in.getName()), text(in.getSource()), get_all<Parameter>(in.getParameters()),
            get_all<TritonKernel::Part>(in.getParts())};
  }

  Novelty get(schema::DeviceStop::Novelty::Reader in) {
    const auto kind = enumerator(in.getKind(), Novelty::Kind::kAlignment);
    require(kind != Novelty::Kind::kDtype ||
                (dtype_from_code(in.getValue()) && dtype_from_code(in.getLeast())),
            "an unknown dtype");
    return {kind,          in.getArgument(), in.getDim(),         in.getValue(),
            in.getLeast(), in.getMost(),     in.getEarlierCalls()};
  }

  DeviceStop get(schema::DeviceStop::Reader in) {
    DeviceStop stop{.on_several_streams = in.getOnSeveralStreams(),
                    .last_completed = op_numbered(in.getLastCompleted()),
                    .first_not_run = op_numbered(in.getFirstNotRun()),
                    .inside_op = op_numbered(in.getInsideOp()),
                    .inside_graph_run = in.getInsideGraphRun(),
                    .novelties = get_all<Novelty>(in.getNovelties()),
                    .rerun = enumerator(in.getRerun(), DeviceStop::Rerun::kPassedOnPlaceholders)};
    require(stop.inside_graph_run <= capture_.graph_runs.size(), "a graph that it does not define");
    for (const uint32_t number : in.getOps()) {
      const auto op = op_numbered(number);
      require(op && (stop.ops.empty() || stop.ops.back() < *op), "running ops out of order");
      stop.ops.push_back(op.value_or(0));
    }
    if (const auto call = in.getInsideFunction(); in.hasInsideFunction()) {
      stop.inside_function = {text(call.getName()), call.getIsBackward(), frame(call.getFrame()),
                              call.getStep()};
    }
    if (const auto op = op_numbered(in.getUsesFreedMemory()))
      stop.freed = {*op, frame(in.getFreedAt()), in.getFreedBytes()};
    return stop;
  }

  Op get(schema::Op::Reader in) {
    Op op;
    op.operator_id = in.getOperatorId();
    require(op.operator_id < capture_.operators.size(), "an op that it does not define");
    op.arguments = get_all<Value>(in.getArguments());
    require(op.arguments.size() == operator_of(capture_, op).parameters.size(),
            "an op with the wrong number of arguments");
    op.results = get_all<Value>(in.getResults());
    op.ending = enumerator(in.getEnding(), Ending::kUnfinished);
    op.error = text(in.getError());
    op.phase = enumerator(in.getPhase(), Phase::kOptimizer);
    op.step = in.getStep();
    op.frame = frame(in.getFrame());
    op.forward_frame = frame(in.getForwardFrame());
    op.error_kind = enumerator(in.getErrorKind(), ErrorKind::kIllegalAddress);
    op.on_other_thread = in.getOnOtherThread();
    op.graph_run = in.getGraphRun();
    require(op.graph_run <= capture_.graph_runs.size(), "a graph that it does not define");
    op.settings = in.getSettings();
    op.default_dtype = dtype(in.getDefaultDtype());
    require(info(op.default_dtype).kind == NumberKind::kFloat, "an impossible default dtype");
    op.random_state = get(in.getRandomState());
    op.random = in.getRandom();
    op.snapshots = get_all<Snapshot>(in.getSnapshots());
    op.extremes = get_all<Extremes>(in.getExtremes());
    op.batch = get_all<BatchTensor>(in.getBatch());
    op.watch = {enumerator(in.getWatch().getKind(), Watch::Kind::kPassesOn),
                in.getWatch().getInArgument(), in.getWatch().getSlot()};
    require(!op.watch.in_argument || op.watch.slot < op.arguments.size(),
            "a watch on an argument that does not exist");
    return op;
  }

  std::shared_ptr<ChunkReader> file_;
  Limits limits_;
  size_t room_;
  Capture capture_;
  int64_t nesting_ = 0;
};

}  // namespace

Capture read_capture(Descriptor file, const std::string& name, const Limits& limits) {
  const auto reader = std::make_shared<ChunkReader>(std::move(file), name, limits);
  const auto words = reader->unpack_trace();
  try {
    capnp::ReaderOptions options;
    // A crafted message may point to one part many times. A valid message is traversed only a few
    // times.
    options.traversalLimitInWords = 4 * words.size() + 1024;
    options.nestingLimit = static_cast<int>(std::min<int64_t>(2 * limits.nesting + 16, 1024));
    capnp::FlatArrayMessageReader message(
        {reinterpret_cast<const capnp::word*>(words.data()), words.size()}, options);
    return Decoder(reader, limits, words.size() * sizeof(uint64_t))
        .decode(message.getRoot<schema::Capture>());
  } catch (const kj::Exception&) {
    reader->fail("its trace is malformed. The file is damaged.");
  }
}

Capture read_capture(const std::filesystem::path& path, const Limits& limits) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) {
    throw InputError(
        fmt::format("cannot read {}: {}", printable(path.string()), std::strerror(errno)));
  }
  return read_capture(std::move(file), path.string(), limits);
}

}  // namespace torchrepro
