#pragma once

#include <string_view>

// The keys of Capture::facts. Any of them may be absent.
namespace torchrepro::facts {

// How the job ended.
constexpr std::string_view kReported = "reported";  // Its error text or signal name.
constexpr std::string_view kTraceback = "traceback";
constexpr std::string_view kDeviceError = "device_error";  // What a wait gave after the failure.
constexpr std::string_view kMemory = "memory";             // What was in use, in words.
constexpr std::string_view kFailedAt = "failed_at";        // Nanoseconds since 1970.
constexpr std::string_view kOpsDropped = "ops_dropped";    // Ops that the journal had no room for.

// The process.
constexpr std::string_view kProgram = "program";
constexpr std::string_view kDirectory = "directory";
constexpr std::string_view kStandardLibrary = "standard_library";  // Python's folder for it.
constexpr std::string_view kRank = "rank";
constexpr std::string_view kThreads = "threads";

// The set-up.
constexpr std::string_view kTorch = "torch";
constexpr std::string_view kPython = "python";
constexpr std::string_view kPlatform = "platform";
constexpr std::string_view kCpuCapability = "cpu_capability";
constexpr std::string_view kCuda = "cuda";

}  // namespace torchrepro::facts
