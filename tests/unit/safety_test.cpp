#include "pytorch/ops/safety.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <regex>

#include "pytorch/ops/describe.h"
#include "replayer/analysis/replay.h"
#include "replayer/python_runner/python_script.h"
#include "replayer/report/inconclusive_text.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::testing {
namespace {

std::vector<c10::OperatorHandle> every_op() {
  std::vector<c10::OperatorHandle> ops;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name)) ops.push_back(*op);
  }
  return ops;
}

std::string reason_of(const Capture& capture) {
  const Replay result = replay(capture, {.quiet = true, .timeout = 60, .memory = 256 << 20});
  const auto* inconclusive = std::get_if<Inconclusive>(&result.outcome);
  return inconclusive != nullptr ? describe_inconclusive(capture, *inconclusive, Mode::kCpu) : "";
}

// Returns a call to `from_file` that would create the file. The capture claims the given effect for
// the op.
Op call_that_writes(Capture& capture, const std::string& path, Effect claimed) {
  capture.operators.push_back(
      ops::describe(c10::Dispatcher::singleton().findSchemaOrThrow("aten::from_file", "")));
  capture.operators.back().effect = claimed;
  Op op{static_cast<uint32_t>(capture.operators.size() - 1), {{path}, {true}, {int64_t{1}}}};
  op.arguments.resize(capture.operators.back().parameters.size());
  return op;
}

TEST_CASE("of every registered op, only arithmetic may run") {
  // is_arithmetic decides by the schema's types. This test decides by names, so each checks the
  // other.
  const std::regex outward("file|print|save|load|socket|exec|system|stream|plan_cache|sleep");
  const std::regex known_to_be_excluded(
      "from_file|_print|record_stream|_cufft_|source_Storage|qscheme|_available|"
      "can_cast|promote_types|Scalar_Scalar|_assert_scalar|sym_constrain|quantized_|get_gradients");
  int allowed = 0;
  for (const auto& op : every_op()) {
    const auto name = c10::toString(op.operator_name());
    INFO(name);
    if (ops::is_arithmetic(op.schema())) {
      ++allowed;
      CHECK(name.starts_with("aten::"));
      CHECK_FALSE(std::regex_search(op.schema().name(), outward));
    } else if (name.starts_with("aten::") &&
               !op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      CHECK(std::regex_search(name, known_to_be_excluded));
    }
  }
  CHECK(allowed > 2500);
}

TEST_CASE("what a capture claims of an op does not get it run or exported") {
  const auto path =
      std::filesystem::temp_directory_path() / ("torchrepro-" + std::to_string(::getpid()));
  Capture capture = small_capture();
  const Effect claimed = GENERATE(Effect::kCompute, Effect::kView);
  capture.ops.insert(capture.ops.begin(), call_that_writes(capture, path, claimed));
  CHECK(reason_of(capture) ==
        (claimed == Effect::kCompute ? "aten::from_file is not run in a replay" : ""));
  CHECK_FALSE(std::filesystem::exists(path));
  const auto script = python_runner::python_script(python_runner::ScriptCase{capture},
                                                   python_runner::Spelling::kExact);
  CHECK(script.find("relu") != std::string::npos);
  CHECK(script.find("from_file") == std::string::npos);
}

TEST_CASE("an op or argument that this torch lacks, or of another type, is named") {
  Capture capture = small_capture();
  std::string expected;
  SECTION("op") {
    capture.operators[0].name = "aten::relu_9000";
    expected = "this torch has no op aten::relu_9000";
  }
  SECTION("argument") {
    capture.operators[0].parameters.push_back({"slope"});
    capture.ops[0].arguments.emplace_back();
    expected = "argument 'slope' of aten::relu does not exist in this torch";
  }
  SECTION("type") {
    capture.ops[0].arguments[0] = {std::string("text")};
    expected = "argument 'self' of aten::relu is not of type Tensor";
  }
  CHECK(reason_of(capture) == expected);
}

TEST_CASE(
    "a small file that claims a huge tensor is a read error, or stopped at the replay's memory",
    "[memory-limit]") {
  Capture capture = small_capture();
  const auto claim = [&](int64_t elements) {
    const View huge = contiguous_view(0, DType::kFloat32, {elements});
    capture.ops[0].arguments[0] = {huge};
    capture.ops[0].snapshots = {{SnapshotKind::kInput, huge, Blob(Bytes(4, std::byte{1}))}};
    return from_bytes(to_bytes(capture));
  };
  CHECK_THROWS_WITH(claim(int64_t{1} << 40),
                    Catch::Matchers::EndsWith("pass --limit tensors=4398046511104"));
  CHECK(reason_of(claim(int64_t{1} << 34)) ==
        "the replay ran out of memory. --memory raises its cap");
}

}  // namespace
}  // namespace torchrepro::testing
