#pragma once

#include <map>
#include <string>
#include <string_view>

namespace torchrepro {

using Facts = std::map<std::string, std::string, std::less<>>;

}  // namespace torchrepro

// The keys of Capture::facts. The recorder and the collector write the values; analyses, reports
// and `doctor` read them. The keys are stored in captures, and any of them may be absent.
namespace torchrepro::facts {

// How the job ended.
constexpr std::string_view kReported = "reported";  // Its error text or signal name.
constexpr std::string_view kTraceback = "traceback";
constexpr std::string_view kUncaught = "uncaught";         // The C++ exception behind a SIGABRT.
constexpr std::string_view kDeviceError = "device_error";  // From a sync after the failure.
constexpr std::string_view kMemory = "memory";             // Memory use, as text for a report.
constexpr std::string_view kFailedAt = "failed_at";        // Nanoseconds since 1970.
constexpr std::string_view kOpsDropped = "ops_dropped";    // Ops that the journal had no room for.
// The job caught the error and went on. The value is how it ended later, or "later" if unknown.
constexpr std::string_view kWentOn = "went_on";
// How many steps in a row GradScaler had skipped when a value that is not finite was reported.
constexpr std::string_view kSkippedSteps = "skipped_steps";
// The step that was saved in full on request, in a job that did not fail.
constexpr std::string_view kRequestedStep = "requested_step";
// Present for a process that vanished before any other of its job had failed or been stopped.
constexpr std::string_view kEndedFirst = "ended_first";
// The name of the thread that crashed or aborted, unless it was the main thread.
constexpr std::string_view kCrashedThread = "crashed_thread";
// Present if the process had run no op for much longer than it had ever paused before.
constexpr std::string_view kStalled = "stalled";
// Present if the process had stopped running ops while a device had not finished its work.
constexpr std::string_view kDeviceBehind = "device_behind";
// Present for an error at Python's prompt or in its debugger, where a person waits for the answer.
constexpr std::string_view kInteractive = "interactive";
// The type of the job's exception if a DataLoader raised it, and the number of that batch.
constexpr std::string_view kLoadError = "load_error";
constexpr std::string_view kLoadErrorBatch = "load_error_batch";
// The first and the last step in which a device may have had the fault that it reported late.
constexpr std::string_view kFirstFaultStep = "first_fault_step";
constexpr std::string_view kLastFaultStep = "last_fault_step";
// The most host memory, in bytes, that a job which went on had taken by then.
constexpr std::string_view kPeakHostBytes = "peak_host_bytes";

// The process.
constexpr std::string_view kRun = "run";          // Shared by the captures of one `record`.
constexpr std::string_view kCommand = "command";  // What `record` ran, quoted for a shell.
constexpr std::string_view kProgram = "program";
constexpr std::string_view kDirectory = "directory";
constexpr std::string_view kStandardLibrary = "standard_library";  // Python's folder for it.
constexpr std::string_view kRank = "rank";
constexpr std::string_view kWorldSize = "world_size";
constexpr std::string_view kMasterPort = "master_port";  // The same for all ranks of one job.
// When the recording began, and when the process was last seen. Nanoseconds since 1970.
constexpr std::string_view kStartedAt = "started_at";
constexpr std::string_view kLastSeenAt = "last_seen_at";
constexpr std::string_view kJob = "job";  // SLURM's id for it.
constexpr std::string_view kThreads = "threads";
constexpr std::string_view kWatchesNan = "watches_nan";  // Present under `record --nan`.
constexpr std::string_view kSavesAll = "saves_all";      // Present under `record --full`.

// The set-up.
constexpr std::string_view kTorch = "torch";
constexpr std::string_view kPython = "python";
constexpr std::string_view kPlatform = "platform";
constexpr std::string_view kCpuCapability = "cpu_capability";
constexpr std::string_view kCuda = "cuda";
constexpr std::string_view kHip = "hip";
constexpr std::string_view kDebugBuild = "debug_build";
constexpr std::string_view kSystem = "system";  // The distribution.
constexpr std::string_view kLibc = "libc";
constexpr std::string_view kProcessor = "processor";
constexpr std::string_view kPackages = "packages";  // "numpy==2.1.0 triton==3.6.0"

// CUDA, at the failure. A process that is not asked then has only its GPU's name and capability and
// the driver. Versions are the libraries' own numbers: 13000 is CUDA 13.0.
constexpr std::string_view kGpu = "gpu";
constexpr std::string_view kGpuCapability = "gpu_capability";  // 86 is 8.6.
constexpr std::string_view kGpuFreeBytes = "gpu_free_bytes";
constexpr std::string_view kCudaDriver = "cuda_driver";
constexpr std::string_view kCudaRuntime = "cuda_runtime";
constexpr std::string_view kCudaArchitectures = "cuda_architectures";  // "sm_90 compute_120"
constexpr std::string_view kCudnnBuilt = "cudnn_built";
constexpr std::string_view kCudnnLoaded = "cudnn_loaded";
constexpr std::string_view kCudnnFolders = "cudnn_folders";  // Joined by colons.

}  // namespace torchrepro::facts
