#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/cause.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/report/op_summary.h"

// Everything that torchrepro has to say about one diagnosis, as plain values. A command calls
// make_report once, and passes the result to a renderer: report_text.h for a terminal,
// report_json.h for JSON, or bug_report.h for Markdown.
//
// make_report decides which findings apply. A renderer only chooses words and layout, and sees
// neither the capture nor the diagnosis. A Report does not point into either of them.
//
// Strings hold the job's own text and no layout, so a renderer must escape each one for its format.
namespace torchrepro {

// --- Samples

// The dataset that sample indices count in.
struct DatasetReport {
  std::string name;  // The name of its class, or empty.
  bool is_iterable = false;
};

struct SampleList {
  DatasetReport dataset;
  std::vector<int64_t> indices;

  [[nodiscard]] bool empty() const { return indices.empty(); }
};

struct LoaderReport {
  DatasetReport dataset;
  std::optional<SourceLocation> source;  // The user's line that made the DataLoader.
  std::string library_function;          // The function that made it for that line, if one did.
  int ordinal = 0;                       // Counts the DataLoaders of that line, from 0.
  std::string unknown_iterator;          // The iterator's class, if samples cannot be tracked.
};

struct SampleReport {
  SampleDescription description;
  std::vector<std::string> short_files;  // See SourceLocation::short_file.
  bool is_blamed = false;
};

// What the failed process found when it fetched the batch again, and which DataLoader it used.
struct DataReport {
  std::optional<LoaderReport> loader;
  std::vector<int64_t> suspects;          // Samples that explain a shape, dtype or loading error.
  bool suspects_fail_to_load = false;     // Otherwise a batch fails with any one of them.
  bool suspects_are_by_majority = false;  // See SampleFindings::by_majority.
  std::vector<SampleReport> samples;
  std::string stop_reason;  // Why fetching was stopped before any sample was described.
  std::optional<SampleCensus> census;
  bool census_is_by_majority = false;
};

// --- The failure that the replay found

// The rule that a checked operand breaks.
struct BrokenRule {
  std::string parameter;     // The name in the op's schema.
  std::string valid_values;  // "0 to 9, or -100"
  std::optional<int64_t> limit;
  bool is_for_labels = false;
  bool is_for_one_row = false;  // The counts in BadValueReport cover only the row of the value.
};

// The first element that breaks a rule, or else the first NaN or inf.
struct BadValueReport {
  std::string tensor;  // "target", "input.indices()", "output"
  Shape position;
  Number value;
  std::optional<int64_t> bad_elements;
  int64_t elements = 0;
  std::optional<BrokenRule> rule;
  // For a NaN or an inf that an elementwise op produced, the element of each argument.
  std::vector<std::pair<std::string, double>> operands;
};

// Where the bad value came from.
struct OriginReport {
  // Why the samples are named.
  enum class Evidence : uint8_t {
    kTraced,            // The value was followed to their rows, or replacing the rows fixed it.
    kOnlyPaddedSample,  // The value is padding, and no other sample is short enough to get any.
    kOnlySample,        // The value was computed from a batch of one sample.
    kFailsAlone,        // Each sample fails when it is collated alone.
  };

  Origin::Kind kind = Origin::Kind::kUnknown;
  Origin::Producer produced_by = Origin::Producer::kDataset;
  std::vector<OpSummary> changed_by;  // The last op first. The failing op may be among them.
  std::vector<OpSummary> path;        // The same ops in the job's order, without the failing op.
  std::optional<SampleList> samples;
  Evidence evidence = Evidence::kTraced;
  std::string field;  // The batch's tensor that held the value: `batch["labels"]`.
  std::optional<int64_t> row;
  Shape position;                           // In that tensor.
  std::optional<SourceLocation> edited_at;  // The line that wrote to the dataset's own memory.
  bool has_unrecorded_write = false;
  // An op that looked the value up in a table, and the place in that table.
  std::optional<std::pair<OpSummary, Shape>> lookup;
};

// The op at which a NaN or an inf first appeared.
struct FirstNanReport {
  OpSummary op;
  NonFinite::Source source = NonFinite::Source::kUntraced;
  std::string message;
  std::vector<OpSummary> spread_by;
  bool is_the_failure = false;  // Otherwise the value made a later op fail.
};

struct DivergenceReport {
  OpSummary op;
  Shape position;
  Number on_device;
  Number on_cpu;
  bool repeated = false;  // This machine's GPU returned the value again.
};

// A tensor that an op rejected, and the op that allocated it.
struct RejectedTensorReport {
  std::vector<std::string> parameters;
  DType dtype = DType::kFloat32;
  Shape sizes;
  std::string made_by;  // An operator's full name.
  std::optional<SourceLocation> made_at;
};

// What a Triton kernel did wrong.
struct StrayAccessReport {
  StrayAccess::Kind kind = StrayAccess::Kind::kRead;
  SourceLocation source;  // The line inside the kernel.
  Shape program;
  std::string tensor;
  int64_t element = 0;
  int64_t elements = 0;  // How many the tensor spans.
  // If the suspect element is the number of a row of the tensor: that row, and the count of rows.
  std::optional<std::pair<int64_t, int64_t>> row;
  int64_t distance = 0;  // See StrayAccess.
  std::string overflow;
  SourceLocation overflow_source;
};

struct KernelFaultReport {
  struct Argument {
    std::string name;
    ValueRange values;
  };

  KernelFault::Evidence evidence = KernelFault::Evidence::kMarks;
  std::vector<Argument> arguments;
  std::optional<StrayAccessReport> access;
  std::vector<std::string> novelties;  // See describe_novelties.
  std::optional<OversizedGrid> grid;
  std::vector<std::pair<std::string, int64_t>> huge_tensors;
  int64_t freed_bytes = 0;
  std::optional<SourceLocation> freed_at;
  int64_t programs = 0;  // The size of a Triton kernel's grid.
  int64_t programs_checked = 0;
  std::string not_checked;
};

struct FailureReport {
  // How the job itself reported the failure.
  enum class InJob : uint8_t {
    kRaisedByOp,    // The op raised the error, so the job's text adds nothing to `message`.
    kDuringOp,      // The job died while the op or its graph ran.
    kLater,         // See `reported_at`.
    kNotChecked,    // The job's kernel took the bad value without an error.
    kIndexWrapped,  // Compiled code counted a negative index from the end, without an error.
  };

  enum class Graph : uint8_t { kNone, kInductor, kCuda };

  std::string message;  // The error's own text.
  std::string summary;  // "label 10 is out of range for 10 classes", or else the message.
  Certainty certainty = Certainty::kExact;
  std::optional<OpSummary> op;  // Absent if a DataLoader failed, or a device reported it late.
  bool is_in_loader = false;
  bool is_in_input = false;             // The failure precedes the model: JSON's phase "input".
  std::vector<SourceLocation> stack;    // All frames, the innermost first.
  std::vector<SourceLocation> callers;  // The user's own frames that called the op's line.
  Graph graph = Graph::kNone;           // The kind of graph that the op ran in.
  std::optional<SourceLocation> graph_launched_at;
  std::vector<RejectedTensorReport> rejected_tensors;
  InJob in_job = InJob::kLater;
  std::optional<SourceLocation> reported_at;
  std::optional<BadValueReport> bad_value;
  OriginReport origin;
  std::optional<FirstNanReport> first_nan;
  std::optional<DivergenceReport> divergence;
  bool is_decided_by_rounding = false;     // The CPU computes a valid value, but only just.
  std::optional<KernelFaultReport> fault;  // With a fault, `bad_value` is the suspect element.
};

// --- How the job ended

// The op in which the job's error came out.
struct FatalOpReport {
  enum class Role : uint8_t {
    kRaised,
    kWasRunning,
    kMetDeviceError,  // The error may belong to an earlier op.
  };

  OpSummary op;
  Role role = Role::kRaised;
  std::optional<SourceLocation> called_at;  // See calling_location.
  std::vector<RejectedTensorReport> rejected_tensors;
};

// One argument of an op that was given tensors on different devices.
struct MisplacedTensor {
  std::string parameter;
  Device device;
  bool is_weight = false;
  std::optional<OpSummary> made_by;
};

struct OutOfMemoryReport {
  // The live tensors that one operator made on one source line.
  struct Holder {
    int64_t bytes = 0;
    int64_t tensors = 0;
    std::optional<std::string> operator_name;
    std::optional<SourceLocation> source;
    std::string module;  // See MemoryHolder.
  };

  Device device;
  bool is_step_too_large = false;  // No tensors of earlier steps pile up.
  std::vector<Holder> largest;     // In descending order.
};

// How far a device had come when it died. See DeviceStop.
struct DeviceStopReport {
  std::optional<OpSummary> last_completed;
  std::optional<OpSummary> first_not_run;
  std::vector<OpSummary> ops;  // The ops that may have been running.
  bool on_several_streams = false;
  std::string function;  // The autograd function that was running, as in "Swish.forward".
  bool is_in_graph = false;
  std::optional<SourceLocation> called_at;  // The line that called the function or the graph.
  std::vector<std::string> novelties;
  DeviceStop::Rerun rerun = DeviceStop::Rerun::kNotRun;
  std::string device_error;        // Empty if the job's own error says the same.
  bool is_made_by_kernel = false;  // See the function of this name.
};

struct JobEndReport {
  // What the job did after the error or the non-finite event.
  enum class Aftermath : uint8_t {
    kNothingToReport,
    kContinuedAfterNan,
    kEndedAfterNan,
    kContinuedWithDeadDevice,
    kStoppedLater,
    kCaughtAndEndedLater,
  };

  std::string error;          // The whole text that the job ended with.
  std::string error_summary;  // See summarize_job_error.
  std::string rank;           // Empty unless the job is distributed.
  // The steps in which the job may have failed. The first is absent if it is not known.
  std::optional<int64_t> first_step;
  int64_t last_step = 0;
  bool was_stopped = false;  // A signal stopped the job, which had no error.
  std::optional<FatalOpReport> fatal_op;
  std::optional<DeviceStopReport> device_stop;
  std::optional<OpSummary> last_op;    // Only without a fatal op.
  std::optional<OpSummary> caught_op;  // The op whose error the job was handling.
  std::string caught_error;
  std::vector<MisplacedTensor> misplaced_tensors;
  std::string set_up_problem;
  std::string memory_usage;  // Only if a lack of memory may have ended the job.
  std::optional<OutOfMemoryReport> out_of_memory;
  Aftermath aftermath = Aftermath::kNothingToReport;
  std::string later_ending;  // How a job that continued came to its end.
};

// --- A NaN or an inf that the recorder noticed

struct LossReport {
  int64_t step = 0;
  double value = 0;
  bool trained = false;  // A backward pass began at this loss.
  std::optional<double> learning_rate;
  std::optional<SourceLocation> source;
  std::optional<std::string> dataset;
  std::vector<int64_t> samples;  // It may hold BatchTensor::kUnknownSample.
};

struct NonFiniteEventReport {
  struct Batch {
    BatchFiniteness::Result result = BatchFiniteness::Result::kNotSaved;
    SampleList samples;
    std::string non_finite_field;
    SampleList non_finite_samples;
    bool may_be_the_cause = false;  // False if the replay found a better explanation.
    SampleList step_before;         // The previous step's samples, if they are as likely a cause.
  };

  struct Jump {
    LossReport loss;
    double highest_before = 0;
    SampleList samples;
    std::optional<LossReport> grew_to;  // The last finite loss, if the training diverged.
  };

  std::string message;  // "the loss is nan"
  int64_t step = 0;
  std::optional<SourceLocation> source;
  bool stopped_by_guard = false;  // `record --nan` stopped the job.
  bool job_continued = false;
  std::optional<Batch> batch;
  std::optional<int64_t> skipped_steps;           // By GradScaler.
  std::optional<OpSummary> corrupted_statistics;  // The NaN check of a normalization's buffers.
  std::vector<LossReport> curve;                  // The losses of one source line, oldest first.
  std::optional<Jump> first_jump;
  bool diverged = false;
};

// --- The cause of a failure that no op's values explain

struct CauseReport {
  struct Located {
    std::optional<SourceLocation> own;        // The innermost line of the user's own code.
    std::optional<SourceLocation> innermost;  // The innermost line, if that is a library's.
    std::string module;
  };

  Cause cause;
  std::map<uint32_t, Located> places;  // Has an entry for the frame of each Place.
};

// --- The whole report

struct ReplayReport {
  enum class Result : uint8_t { kFailed, kPassed, kInconclusive };

  Result result = Result::kPassed;
  Mode mode = Mode::kCpu;
  std::string device_type;
  int64_t ops_replayed = 0;
  int64_t ops_on_placeholders = 0;
  int64_t ops_skipped = 0;
  std::string inconclusive_reason;
  bool lacks_gpu = false;
  bool is_from_recording = false;
};

// What the capture does not hold.
struct CaptureGaps {
  // Distinct launches whose kernels are unknown, if one of them may explain the failure.
  std::vector<OpSummary> opaque_launches;
  bool eager_would_help = false;  // `record --eager` would record their ops.
  int64_t unsaved_bytes = 0;
  int64_t unsaved_tensors = 0;
  std::string
      not_explained;       // Why the search for the cause of a NaN or an inf ended early, or empty.
  std::string unreadable;  // Why a dead device's memory could not be read, or empty.
  bool full_would_help = false;  // `record --full` may find a cause that this capture cannot.
  std::string dropped_ops;       // How many ops did not fit into the journal, or empty.
};

struct Report {
  // Why no cause is named, for a job that ended in a way that a bad value might explain.
  enum class NoCause : uint8_t {
    kNotApplicable,
    kOperandsAreValid,
    kNanNotOnCpu,
    kNeedsMoreMemory,  // The search ran beside the job, under a memory limit.
    kInconclusive,
  };

  enum class Command : uint8_t { kNone, kReplay, kCompare, kMinimize, kMinimizeWithTrust };

  ReplayReport replay;
  std::optional<FailureReport> failure;
  JobEndReport job;
  std::optional<CauseReport> cause;
  DataReport data;
  std::optional<NonFiniteEventReport> non_finite_event;
  std::vector<LossReport> losses;  // All recorded losses, the oldest first.
  CaptureGaps gaps;
  bool is_requested_step = false;  // The step was saved on request, and did not fail.
  // The job ended on an error that no op raised, such as a typo, and no checked operand is bad.
  bool has_nothing_to_explain = false;
  NoCause no_cause = NoCause::kNotApplicable;
  std::string advice;
  Command next_command = Command::kNone;  // The most useful command to run on the capture.
  bool scan_may_help = false;             // Other samples may have the same defect.
  std::string job_command;                // The command that started the job, if it is known.
};

Report make_report(const Capture& capture, const Diagnosis& diagnosis);

}  // namespace torchrepro
