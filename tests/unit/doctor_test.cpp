#include "replayer/doctor/rules.h"

#include "formats/error_kind.h"
#include "pytorch/device/cuda.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

// Returns the names of the rules that fire, with "!" after each that found a set-up problem.
std::string found(const Facts& facts) {
  std::string rules;
  for (const auto& finding : examine(facts))
    rules += finding.rule + (finding.is_problem ? "!" : "");
  return rules;
}

std::string on_gpu(const char* capability, const char* built, const char* runtime = "13000") {
  return found(
      {{"gpu_capability", capability}, {"cuda_architectures", built}, {"cuda_runtime", runtime}});
}

TEST_CASE("a GPU needs kernels of its own generation, or PTX that its CUDA can serve") {
  CHECK(on_gpu("86", "sm_35 sm_60 sm_70 compute_70", "9000") == "architecture!");
  CHECK(on_gpu("89", "sm_75 sm_80").empty());
  CHECK(on_gpu("80", "sm_86") == "architecture!");
  CHECK(on_gpu("61", "sm_75 compute_120") == "architecture!");
  CHECK(on_gpu("120", "sm_90 compute_90") == "architecture");
  CHECK(on_gpu("103", "sm_100a compute_90a") == "architecture!");
  CHECK(on_gpu("103", "sm_100f").empty());
  CHECK(on_gpu("x", "sm_ _ a").empty());
}

TEST_CASE("an integrated GPU runs only its own machine code") {
  CHECK(on_gpu("87", "sm_80 sm_86") == "architecture!");
  CHECK(on_gpu("87", "sm_87").empty());
  CHECK(on_gpu("89", "sm_87") == "architecture!");
  CHECK(on_gpu("72", "sm_70") == "architecture!");
  CHECK(on_gpu("110", "sm_101").empty());
  CHECK(on_gpu("87", "sm_80 compute_80") == "architecture");
}

TEST_CASE("architectures are read from torch's description of its build") {
  CHECK(device::cuda::architectures_in(
            "flags: "
            "-gencode;arch=compute_90a,code=sm_90a;-gencode;arch=compute_120,code=compute_120\n") ==
        "sm_90a compute_120");
}

TEST_CASE("a driver may be behind in its minor version only") {
  CHECK(found({{"cuda_driver", "12080"}, {"cuda_runtime", "13000"}}) == "driver!");
  CHECK(found({{"cuda_driver", "12020"}, {"cuda_runtime", "12080"}}) == "driver");
  CHECK(found({{"cuda_driver", "13010"}, {"cuda_runtime", "12080"}}).empty());
}

TEST_CASE("a missing driver is a problem only for a job that asked for a GPU") {
  Facts facts = {{"cuda_driver", "0"}, {"cuda_runtime", "13000"}, {"traceback", "KeyError"}};
  CHECK(found(facts) == "driver");
  facts["traceback"] = "RuntimeError: Found no NVIDIA driver on your system.";
  CHECK(found(facts) == "driver!");
}

TEST_CASE("each library's message for a device fault is recognised") {
  for (const char* words :
       {"Expected mha_graph.execute(handle, variant_pack, workspace).is_good() to be true",
        "cuDNN Frontend error: execute failed", "CUDA driver error: unknown error",
        "Triton Error [CUDA]: device-side assert triggered"}) {
    CHECK(is_error_of_kind(words, ErrorKind::kDeviceFault));
  }
  CHECK_FALSE(is_error_of_kind("Expected all tensors to be on CUDA, as Triton needs",
                               ErrorKind::kDeviceFault));
}

TEST_CASE("cuDNN must be of the same major version, no older, and in one folder") {
  CHECK(found({{"cudnn_built", "91900"}, {"cudnn_loaded", "92001"}}).empty());
  CHECK(found({{"cudnn_built", "91900"}, {"cudnn_loaded", "91002"}}) == "cudnn_version!");
  CHECK(found({{"cudnn_built", "8902"}, {"cudnn_loaded", "90100"}}) == "cudnn_version!");
  CHECK(found({{"cudnn_folders", "/a"}}).empty());
  CHECK(found({{"cudnn_folders", "/a:/b"}}) == "cudnn_folders!");
}

TEST_CASE("a library's status means out of memory only on a full GPU that still lives") {
  Facts facts = {{"reported", "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"},
                 {"gpu_free_bytes", "9000000"}};
  CHECK(found(facts) == "out_of_memory!");
  SECTION("room") { facts["gpu_free_bytes"] = "9000000000"; }
  SECTION("dead") { facts["device_error"] = "device-side assert triggered"; }
  SECTION("other error") { facts["reported"] = "KeyError"; }
  CHECK(found(facts).empty());
}

}  // namespace
}  // namespace torchrepro
