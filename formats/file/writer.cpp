#include "formats/file/writer.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "base/overloaded.h"
#include "formats/file/chunk_writer.h"
#include "formats/file/schema.h"

namespace torchrepro {
namespace {

capnp::Text::Reader text(const std::string& value) { return {value.c_str(), value.size()}; }

kj::ArrayPtr<const int64_t> array(const Shape& values) { return {values.data(), values.size()}; }

// Fills in the trace message, and passes each blob to the ChunkWriter.
class Encoder {
 public:
  explicit Encoder(ChunkWriter& chunks) : chunks_(chunks) {}

  void put(schema::Capture::Builder out, const Capture& capture) {
    auto facts = out.initFacts(capture.facts.size());
    for (unsigned i = 0; const auto& [key, value] : capture.facts) {
      facts[i].setKey(text(key));
      facts[i++].setValue(text(value));
    }
    put_all(out.initOperators(capture.operators.size()), capture.operators);
    put_all(out.initStorages(capture.storages.size()), capture.storages);
    put_all(out.initFrames(capture.frames.size()), capture.frames);
    put_all(out.initOps(capture.ops.size()), capture.ops);
    put(out.initEnd(), capture.end);
    put_all(out.initLive(capture.live.size()), capture.live);
    put_all(out.initCollectives(capture.collectives.size()), capture.collectives);
    put_all(out.initLoaders(capture.loaders.size()), capture.loaders);
    put_all(out.initGraphRuns(capture.graph_runs.size()), capture.graph_runs);
    put_all(out.initLosses(capture.losses.size()), capture.losses);
    if (const Bytes& findings = capture.model_findings; !findings.empty())
      out.setModelFindings(
          {reinterpret_cast<const capnp::byte*>(findings.data()), findings.size()});
    put_all(out.initTritonKernels(capture.triton_kernels.size()), capture.triton_kernels);
    if (capture.device_stop) put(out.initDeviceStop(), *capture.device_stop);
    if (capture.findings.loader != 0) put(out.initFindings(), capture.findings);
    const auto& chunks = chunks_.finish_chunks();
    put_all(out.initChunks(chunks.size()), chunks);
  }

 private:
  template <typename List, typename Item>
  void put_all(List out, const std::vector<Item>& items) {
    for (unsigned i = 0; i < items.size(); ++i) put(out[i], items[i]);
  }

  static void put(schema::Chunk::Builder out, const container::Chunk& chunk) {
    out.setPackedSize(chunk.packed_size);
    out.setSize(chunk.size);
    out.setChecksum(chunk.checksum);
  }

  void put(schema::Blob::Builder out, const Blob& blob) {
    const auto place = chunks_.append(blob);
    out.setOffset(place.offset);
    out.setSize(place.size);
  }

  static void put(schema::Device::Builder out, const Device& device) {
    out.setType(text(device.type));
    out.setIndex(static_cast<int8_t>(device.index));
  }

  static void put(schema::Storage::Builder out, const Storage& storage) {
    put(out.initDevice(), storage.device);
    out.setAlignment(storage.alignment);
    out.setWeight(storage.weight);
    if (!storage.made_by.empty()) out.setMadeBy(text(storage.made_by));
    out.setMadeAt(storage.made_at);
  }

  static void put(schema::GraphRun::Builder out, const GraphRun& run) {
    out.setKind(static_cast<schema::GraphRun::Kind>(run.kind));
    out.setFrame(run.frame);
    out.setReturned(run.returned);
    out.setDynamic(run.dynamic);
  }

  static void put(schema::Loss::Builder out, const Loss& loss) {
    out.setStep(loss.step);
    out.setValue(loss.value);
    out.setFrame(loss.frame);
    out.setTrained(loss.trained);
    out.setLearningRate(loss.learning_rate.value_or(NAN));
    out.setLoader(loss.loader);
    out.setSamples(kj::arrayPtr(loss.samples.data(), loss.samples.size()));
  }

  static void put(schema::View::Builder out, const View& view) {
    out.setStorage(view.storage);
    out.setDtype(static_cast<uint8_t>(view.dtype));
    out.setOffset(view.offset);
    out.setSizes(array(view.sizes));
    out.setStrides(array(view.strides));
    out.setConjugate(view.conjugate);
    out.setNegative(view.negative);
  }

  void put(schema::Sparse::Builder out, const Sparse& sparse) {
    out.setLayout(static_cast<schema::Sparse::Layout>(sparse.layout));
    out.setSizes(array(sparse.sizes));
    out.setCoalesced(sparse.coalesced);
    put_all(out.initParts(sparse.parts.size()), sparse.parts);
  }

  void put(schema::Value::Builder out, const Value& value) {
    std::visit(Overloaded{
                   [&](Value::None) { out.setNone(); },
                   [&](bool held) { out.setBoolean(held); },
                   [&](int64_t held) { out.setInteger(held); },
                   [&](uint64_t held) { out.setNatural(held); },
                   [&](double held) { out.setReal(held); },
                   [&](std::complex<double> held) { out.setComplex({held.real(), held.imag()}); },
                   [&](const std::string& held) { out.setText(text(held)); },
                   [&](const Device& held) { put(out.initDevice(), held); },
                   [&](const View& held) { put(out.initView(), held); },
                   [&](const Sparse& held) { put(out.initSparse(), held); },
                   [&](const Opaque& held) { out.setOpaque(text(held.what)); },
                   [&](const Value::List& held) { put_all(out.initList(held.size()), held); },
               },
               value.data);
  }

  static void put(schema::Operator::Parameter::Builder out, const Parameter& parameter) {
    out.setName(text(parameter.name));
    out.setAccess(static_cast<schema::Operator::Access>(parameter.access));
  }

  void put(schema::Operator::Builder out, const Operator& op) {
    out.setName(text(op.name));
    out.setOverload(text(op.overload));
    out.setEffect(static_cast<schema::Operator::Effect>(op.effect));
    put_all(out.initParameters(op.parameters.size()), op.parameters);
  }

  static void put(schema::Frame::Builder out, const Frame& frame) {
    out.setCaller(frame.caller);
    out.setFile(text(frame.file));
    out.setFunction(text(frame.function));
    out.setLine(frame.line);
    out.setText(text(frame.text));
    out.setInstalled(frame.installed);
    if (!frame.module.empty()) out.setModule(text(frame.module));
  }

  void put(schema::Snapshot::Builder out, const Snapshot& snapshot) {
    out.setKind(static_cast<schema::Snapshot::Kind>(snapshot.kind));
    put(out.initView(), snapshot.view);
    put(out.initBytes(), snapshot.bytes);
  }

  void put(schema::Extremes::Builder out, const Extremes& extremes) {
    put(out.initView(), extremes.view);
    put(out.initValues(), extremes.values);
    out.setSmallestAt(extremes.smallest_at);
    out.setLargestAt(extremes.largest_at);
  }

  static void put(schema::BatchTensor::Builder out, const BatchTensor& tensor) {
    put(out.initView(), tensor.view);
    out.setDim(static_cast<int8_t>(tensor.dim));
    out.setSamples(array(tensor.samples));
    const auto& [padding, inserted, computed] = tensor.collator;
    out.setPadding(kj::arrayPtr(padding.data(), padding.size()));
    out.setInserted(kj::arrayPtr(inserted.data(), inserted.size()));
    out.setComputed(computed);
    out.setEdit(static_cast<schema::BatchTensor::Edit>(tensor.edit));
    out.setEditFrame(tensor.edit_frame);
    out.setField(text(tensor.field));
    out.setLoader(tensor.loader);
    out.setBatch(tensor.batch);
  }

  static void put(schema::Loader::Builder out, const Loader& loader) {
    out.setDataset(text(loader.dataset));
    out.setStream(loader.is_iterable);
    out.setFile(text(loader.file));
    out.setLine(loader.line);
    out.setText(text(loader.text));
    out.setFunction(text(loader.function));
    out.setIdentity(text(loader.identity));
    out.setOrdinal(loader.ordinal);
    out.setEarlierPasses(loader.earlier_passes.value_or(-1));
    out.setUnknownIterator(text(loader.unknown_iterator));
  }

  static void put(schema::SampleDescription::Field::Builder out, const SampleField& field) {
    out.setName(text(field.name));
    out.setText(text(field.text));
  }

  void put(schema::SampleDescription::Builder out, const SampleDescription& sample) {
    out.setIndex(sample.index);
    out.setPart(text(sample.part));
    auto files = out.initFiles(sample.files.size());
    for (unsigned i = 0; i < files.size(); ++i) files.set(i, text(sample.files[i]));
    out.setClassName(text(sample.class_name));
    put_all(out.initFields(sample.fields.size()), sample.fields);
    out.setDifference(text(sample.difference));
    out.setError(text(sample.error));
    out.setPassedAgain(sample.passed_again);
  }

  void put(schema::SampleCensus::Builder out, const SampleCensus& census) {
    out.setChecked(census.checked);
    out.setUnchecked(census.unchecked);
    out.setTotal(census.total.value_or(-1));
    out.setReachedEnd(census.reached_end);
    out.setOthers(census.others);
    out.setSamples(array(census.samples));
  }

  void put(schema::SampleFindings::Builder out, const SampleFindings& findings) {
    out.setKind(static_cast<schema::SampleFindings::Kind>(findings.kind));
    out.setOp(op_number(findings.op));
    out.setLoader(findings.loader);
    out.setSamples(array(findings.samples));
    out.setReference(findings.reference.value_or(-1));
    put_all(out.initDescribed(findings.described.size()), findings.described);
    out.setReferenceLayout(text(findings.reference_layout));
    out.setByMajority(findings.by_majority);
    out.setFingerprint(findings.fingerprint);
    if (findings.census) put(out.initCensus(), *findings.census);
    out.setStopReason(text(findings.stop_reason));
  }

  static void put(schema::ProcessEnd::Builder out, const ProcessEnd& end) {
    out.setKind(static_cast<schema::ProcessEnd::Kind>(end.kind));
    out.setError(static_cast<schema::ErrorKind>(end.error));
    out.setSignal(end.signal);
    out.setDevicesHealthy(end.devices_healthy);
  }

  static void put(schema::LiveTensors::Builder out, const LiveTensors& tensors) {
    put(out.initDevice(), tensors.device);
    out.setBytes(tensors.bytes);
    out.setCount(tensors.count);
    out.setMadeBy(tensors.operator_id ? *tensors.operator_id + 1 : 0);
    out.setFrame(tensors.frame);
  }

  static void put(schema::Collective::Builder out, const Collective& call) {
    out.setGroup(text(call.group));
    out.setGroupSize(call.group_size);
    out.setNumber(call.number);
    out.setName(text(call.name));
    out.setFrame(call.frame);
    out.setStep(call.step);
    out.setTensors(call.tensors);
    out.setDtype(static_cast<uint8_t>(call.dtype));
    out.setSizes(array(call.sizes));
    out.setElements(call.elements);
  }

  static void put(schema::TritonKernel::Parameter::Builder out, const Parameter& parameter) {
    out.setName(text(parameter.name));
    out.setIsWritten(writes(parameter.access));
  }

  static void put(schema::TritonKernel::Part::Builder out, const TritonKernel::Part& part) {
    out.setSourceLine(part.source_line);
    out.setFile(text(part.file));
    out.setLine(part.line);
  }

  void put(schema::TritonKernel::Builder out, const TritonKernel& kernel) {
    out.setName(text(kernel.name));
    out.setSource(text(kernel.source));
    put_all(out.initParameters(kernel.parameters.size()), kernel.parameters);
    put_all(out.initParts(kernel.parts.size()), kernel.parts);
  }

  static void put(schema::DeviceStop::Novelty::Builder out, const Novelty& novelty) {
    out.setKind(static_cast<schema::DeviceStop::Novelty::Kind>(novelty.kind));
    out.setArgument(novelty.argument);
    out.setDim(novelty.dim);
    out.setValue(novelty.value);
    out.setLeast(novelty.least);
    out.setMost(novelty.most);
    out.setEarlierCalls(novelty.earlier_calls);
  }

  static uint32_t op_number(std::optional<size_t> op) { return op ? *op + 1 : 0; }

  void put(schema::DeviceStop::Builder out, const DeviceStop& stop) {
    auto ops = out.initOps(stop.ops.size());
    for (unsigned i = 0; i < ops.size(); ++i) ops.set(i, op_number(stop.ops[i]));
    out.setOnSeveralStreams(stop.on_several_streams);
    out.setLastCompleted(op_number(stop.last_completed));
    out.setFirstNotRun(op_number(stop.first_not_run));
    out.setInsideOp(op_number(stop.inside_op));
    out.setInsideGraphRun(stop.inside_graph_run);
    if (const auto& call = stop.inside_function) {
      auto function = out.initInsideFunction();
      function.setName(text(call->name));
      function.setIsBackward(call->is_backward);
      function.setFrame(call->frame);
      function.setStep(call->step);
    }
    put_all(out.initNovelties(stop.novelties.size()), stop.novelties);
    if (const auto& freed = stop.freed) {
      out.setUsesFreedMemory(op_number(freed->op));
      out.setFreedAt(freed->freed_at);
      out.setFreedBytes(freed->bytes);
    }
    out.setRerun(static_cast<schema::DeviceStop::Rerun>(stop.rerun));
  }

  void put(schema::Op::Builder out, const Op& op) {
    out.setOperatorId(op.operator_id);
    put_all(out.initArguments(op.arguments.size()), op.arguments);
    put_all(out.initResults(op.results.size()), op.results);
    out.setEnding(static_cast<schema::Op::Ending>(op.ending));
    if (!op.error.empty()) out.setError(text(op.error));
    out.setErrorKind(static_cast<schema::ErrorKind>(op.error_kind));
    out.setOnOtherThread(op.on_other_thread);
    out.setGraphRun(op.graph_run);
    out.setPhase(static_cast<schema::Op::Phase>(op.phase));
    out.setStep(op.step);
    out.setFrame(op.frame);
    out.setForwardFrame(op.forward_frame);
    out.setSettings(op.settings);
    out.setDefaultDtype(static_cast<uint8_t>(op.default_dtype));
    if (!op.random_state.empty()) put(out.initRandomState(), op.random_state);
    out.setRandom(op.random);
    put_all(out.initSnapshots(op.snapshots.size()), op.snapshots);
    put_all(out.initExtremes(op.extremes.size()), op.extremes);
    put_all(out.initBatch(op.batch.size()), op.batch);
    if (op.watch.kind == Watch::Kind::kNone) return;
    auto watch = out.initWatch();
    watch.setKind(static_cast<schema::Watch::Kind>(op.watch.kind));
    watch.setInArgument(op.watch.in_argument);
    watch.setSlot(op.watch.slot);
  }

  ChunkWriter& chunks_;
};

}  // namespace

void write_capture(const Capture& capture, int descriptor,
                   const std::function<void(int64_t)>& on_progress) {
  ChunkWriter chunks(descriptor, on_progress);
  capnp::MallocMessageBuilder message;
  Encoder(chunks).put(message.initRoot<schema::Capture>(), capture);
  const auto words = capnp::messageToFlatArray(message);
  chunks.write_trace(std::as_bytes(std::span(words.begin(), words.size())));
}

void write_capture(const Capture& capture, const std::filesystem::path& path) {
  PendingFile file(folder_of(path));
  write_capture(capture, file.descriptor());
  file.publish(path);
}

}  // namespace torchrepro
