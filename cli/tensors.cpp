#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/sandbox/child.h"
#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/usage.h"
#include "formats/kernel_launch.h"
#include "replayer/engine/enter_mode.h"
#include "replayer/engine/interpreter.h"
#include "replayer/report/json.h"
#include "replayer/report/trace_text.h"

namespace torchrepro::cli {
namespace {

struct TensorsFlags : CaptureFlags {
  std::optional<size_t> op;
};

// Converts values to JSON, and collects the elements of their tensors in one block of bytes. Each
// tensor's JSON has its offset in that block, or null if its elements are not known.
class TensorDump {
 public:
  explicit TensorDump(replayer::Memory& memory) : memory_(memory) {}

  Json tensor(const View& view) {
    const Certainty certainty = memory_.certainty(view);
    Json out = {{"dtype", info(view.dtype).name}, {"shape", view.sizes}, {"offset", nullptr}};
    if (!is_known(certainty)) return out;
    const auto values = memory_.tensor(view).resolve_conj().resolve_neg().contiguous();
    const auto* start = static_cast<const std::byte*>(values.const_data_ptr());
    out["offset"] = bytes_.size();
    bytes_.insert(bytes_.end(), start, start + values.nbytes());
    return out;
  }

  // JSON has no NaN, so a float is sent as text.
  Json value(const Value& of) {
    return std::visit(
        Overloaded{[](Value::None) { return Json(); },
                   [](double held) { return Json{{"float", fmt::format("{}", held)}}; },
                   [&](const View& held) { return tensor(held); },
                   [&](const Value::List& held) {
                     Json list = Json::array();
                     for (const auto& item : held) list.push_back(value(item));
                     return list;
                   },
                   [&]<typename T>(const T& held) {
                     if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
                       return Json(held);
                     } else {
                       return Json(describe_value(of));
                     }
                   }},
        of.data);
  }

  void write(const Json& values, int output) const {
    const auto line = dump_json(values) + '\n';
    write_fully(output, std::as_bytes(std::span(line)));
    write_fully(output, bytes_);
  }

 private:
  replayer::Memory& memory_;
  Bytes bytes_;
};

void dump_inputs(const Capture& capture, size_t index, replayer::Interpreter& interpreter,
                 int output) {
  interpreter.run_up_to(index);
  TensorDump dump(interpreter.memory());
  const Op& op = capture.ops[index];
  Json values = Json::object();
  const auto [parameters, arguments] = call_of(capture, op);
  for (size_t i = 0; i < arguments.size(); ++i)
    values[parameters[i].name] = dump.value(arguments[i]);
  dump.write(values, output);
}

// A batch's tensor is saved when an op first reads it, which may be later than the op that tags it.
void dump_batch(const Capture& capture, replayer::Interpreter& interpreter, int output) {
  TensorDump dump(interpreter.memory());
  Json values = Json::array();
  std::vector<std::pair<size_t, const BatchTensor*>> awaited;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    interpreter.load(index);
    for (const auto& tensor : capture.ops[index].batch) {
      awaited.emplace_back(values.size(), &tensor);
      const Loader* loader = loader_of(capture, tensor.loader);
      values.push_back({{"tensor", dump.tensor(tensor.view)},
                        {"dim", tensor.dim < 0 ? Json() : Json(tensor.dim)},
                        {"samples", tensor.samples},
                        {"field", or_null(tensor.field)},
                        {"dataset", loader != nullptr ? Json(loader->dataset) : Json()},
                        {"step", capture.ops[index].step}});
    }
    std::erase_if(awaited, [&](const auto& entry) {
      Json& held = values[entry.first]["tensor"];
      if (held["offset"].is_null()) held = dump.tensor(entry.second->view);
      return !held["offset"].is_null();
    });
    interpreter.release(index);
  }
  dump.write(values, output);
}

// Prints the arguments of one op, or else the batch, as one line of JSON followed by raw bytes.
int run_tensors(const TensorsFlags& flags) {
  const auto op = flags.op;
  const Capture capture = open_capture(flags);
  if (op >= capture.ops.size())
    throw InputError(fmt::format("the capture has no op {}", op.value_or(0)));
  const auto ended = sandbox::run_in_child(
      [&](int output) {
        replayer::enter_mode(capture, flags.replay);
        replayer::Observer no_observer;
        replayer::Interpreter interpreter(capture, flags.replay, Depth::kKnown, c10::kCPU,
                                          no_observer);
        op ? dump_inputs(capture, *op, interpreter, output)
           : dump_batch(capture, interpreter, output);
      },
      flags.replay.timeout, /*quiet=*/true);
  const auto* output = std::get_if<Descriptor>(&ended);
  if (output == nullptr)
    throw InputError("the replay crashed or hung before it came to those tensors");
  std::array<std::byte, 1 << 16> buffer{};
  while (const auto count = checked(::read(output->get(), buffer.data(), buffer.size()),
                                    "cannot read the tensors")) {
    write_fully(STDOUT_FILENO, std::span(buffer).first(count));
  }
  return kDone;
}

}  // namespace

// The Python package runs this command to read a capture's tensors, so the help does not list it.
Command define_tensors(CLI::App& parser) {
  const auto flags = std::make_shared<TensorsFlags>();
  parser.group("");
  add_capture_flags(parser, *flags);
  add_load_flag(parser, *flags);
  parser.add_option("--op", flags->op)->transform(decimal_integer(0, INT64_MAX));
  return {[flags] { return run_tensors(*flags); }};
}

}  // namespace torchrepro::cli
