#include "replayer/analysis/rounding.h"

#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::analysis {
namespace {

using enum Float32Precision;

// The measured rates of `verify`, and the verdicts about wrong kernels, depend on these values.
TEST_CASE("each dtype has a unit roundoff, and a larger rounding with headroom") {
  struct Row {
    c10::ScalarType type;
    Float32Precision precision;
    double roundoff;
    double with_headroom;
  };
  for (const Row& row :
       {Row{c10::kDouble, kTf32, 0x1p-53, 0x1p-40}, Row{c10::kFloat, kFull, 0x1p-24, 0x1p-23},
        Row{c10::kFloat, kTf32, 0x1p-11, 0x1p-10}, Row{c10::kFloat, kBFloat16, 0x1p-8, 0x1p-7},
        Row{c10::kComplexFloat, kTf32, 0x1p-11, 0x1p-10},
        Row{c10::kHalf, kBFloat16, 0x1p-11, 0x1p-10}, Row{c10::kBFloat16, kFull, 0x1p-8, 0x1p-7},
        Row{c10::kFloat8_e5m2, kFull, 0x1p-2, 0x1p-2}}) {
    const auto dtype = static_cast<DType>(row.type);
    INFO(info(dtype).name);
    CHECK(rounding_of(dtype, row.precision) == row.roundoff);
    CHECK(rounding_of(dtype, row.precision, Headroom::kForOwnDtype) == row.with_headroom);
  }
}

TEST_CASE("a setting lowers the precision of float32 only for its own ops and device") {
  const auto precision = [](const char* name, Settings settings, bool on_gpu) {
    Capture capture = testing::small_capture();
    capture.operators[0].name = name;
    capture.ops[0].settings = settings;
    return float32_precision_of(capture, capture.ops[0], on_gpu);
  };
  CHECK(precision("aten::mm", kTf32Matmul, true) == kTf32);
  CHECK(precision("aten::mm", kTf32Matmul, false) == kFull);
  CHECK(precision("aten::mm", kTf32Convolution, true) == kFull);
  CHECK(precision("aten::relu", kTf32Matmul, true) == kFull);
  CHECK(precision("aten::mm", kTf32CpuMatmul, false) == kTf32);
  CHECK(precision("aten::mm", kBf16CpuMatmul, false) == kBFloat16);
  CHECK(precision("aten::mm", kBf16CpuMatmul, true) == kFull);
}

}  // namespace
}  // namespace torchrepro::analysis
