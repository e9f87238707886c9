#pragma once

#include <map>
#include <string>
#include <string_view>

namespace torchrepro {

// Named pieces of text that describe the recorded process and its machine.
using Facts = std::map<std::string, std::string, std::less<>>;

}  // namespace torchrepro

// The keys of Capture::facts. The recorder and the collector write the values; analyses, reports
// and `doctor` read them. The keys are stored in captures, and any of them may be absent.
namespace torchrepro::facts {

// How the job ended.
constexpr std::string_view kReported = "reported";  // The job's error text or signal name.
constexpr std::string_view kTraceback = "traceback";
constexpr std::string_view kUncaught = "uncaught";         // The C++ exception behind a SIGABRT.
constexpr std::string_view kDeviceError = "device_error";  // The error of a sync after the failure.
constexpr std::string_view kMemory = "memory";             // Memory use, as text for a report.
constexpr std::string_view kFailedAt = "failed_at";        // Nanoseconds since 1970.
constexpr std::string_view kOpsDropped = "ops_dropped";  // How many ops did not fit in the journal.
// Present if the job caught the error and continued. The value says how the job ended afterwards,
// or is "later" if that is unknown.
constexpr std::string_view kContinuedAfterError = "went_on";
// How many consecutive steps GradScaler had skipped at the time of a non-finite event.
constexpr std::string_view kSkippedSteps = "skipped_steps";
// The step that was saved in full on request, in a job that did not fail.
constexpr std::string_view kRequestedStep = "requested_step";
// The requested step outgrew its window, so the capture holds only the start of the step.
constexpr std::string_view kStepCutShort = "step_cut_short";
// Present if the process vanished before any other process of its job had failed or been stopped.
constexpr std::string_view kEndedFirst = "ended_first";
// The name of the thread that crashed or aborted, unless it was the main thread.
constexpr std::string_view kCrashedThread = "crashed_thread";
// Present if the process had run no op for much longer than it had ever paused before.
constexpr std::string_view kStalled = "stalled";
// Present if the process had stopped running ops while a device had not finished its work.
constexpr std::string_view kDeviceBehind = "device_behind";
// Present if the error occurred at Python's prompt or in its debugger, where a person is waiting.
constexpr std::string_view kInteractive = "interactive";
// If a DataLoader raised the job's exception: the exception's type, and the number of the batch.
constexpr std::string_view kLoadError = "load_error";
constexpr std::string_view kLoadErrorBatch = "load_error_batch";
// A device reports a fault late. These are the first and the last step in which the fault may have
// occurred.
constexpr std::string_view kFirstFaultStep = "first_fault_step";
constexpr std::string_view kLastFaultStep = "last_fault_step";
// After a device fault: why the device's memory could not be read, or an empty text if it was read.
constexpr std::string_view kDeviceUnreadable = "device_unreadable";
// The job paused, but the cause of its NaN or inf was not found. The value is the reason, if known.
constexpr std::string_view kNotExplained = "not_explained";
// The cause of a failure that no op's values explain, as JSON. See formats/cause.h.
constexpr std::string_view kCause = "cause";
// The peak host memory so far, in bytes, of a job that continued after the error.
constexpr std::string_view kPeakHostBytes = "peak_host_bytes";

// The recorded process.
constexpr std::string_view kRun = "run";          // Identifies one run of `record`.
constexpr std::string_view kCommand = "command";  // What `record` ran, quoted for a shell.
constexpr std::string_view kProgram = "program";
constexpr std::string_view kDirectory = "directory";
// The folder of Python's library.
constexpr std::string_view kStandardLibrary = "standard_library";
constexpr std::string_view kRank = "rank";
constexpr std::string_view kWorldSize = "world_size";
constexpr std::string_view kMasterPort = "master_port";  // All ranks of one job share this port.
// When the recording began, and when the process was last seen. Nanoseconds since 1970.
constexpr std::string_view kStartedAt = "started_at";
constexpr std::string_view kLastSeenAt = "last_seen_at";
constexpr std::string_view kJob = "job";  // SLURM's job id.
constexpr std::string_view kThreads = "threads";
constexpr std::string_view kWatchesNan = "watches_nan";  // Present under `record --nan`.
constexpr std::string_view kSavesAll = "saves_all";      // Present under `record --full`.

// The software and the machine.
constexpr std::string_view kTorch = "torch";
constexpr std::string_view kPython = "python";
constexpr std::string_view kPlatform = "platform";
constexpr std::string_view kCpuCapability = "cpu_capability";
constexpr std::string_view kCuda = "cuda";
constexpr std::string_view kHip = "hip";
constexpr std::string_view kDebugBuild = "debug_build";
constexpr std::string_view kSystem = "system";  // The Linux distribution.
constexpr std::string_view kLibc = "libc";
constexpr std::string_view kProcessor = "processor";
constexpr std::string_view kPackages = "packages";  // "numpy==2.1.0 triton==3.6.0"

// The state of CUDA at the failure. If the process could not be queried at that time, only the
// GPU's name, its capability and the driver are present. Versions are in the libraries' own format:
// 13000 is CUDA 13.0.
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
