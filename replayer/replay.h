#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/trace.h"
#include "ops/checks.h"

namespace torchrepro {

enum class Mode : uint8_t { kCpu, kGpu, kBlocking };

std::string_view name_of(Mode mode);

// How much of a trace to compute. What is left out is unknown, but witnesses are still checked.
enum class Depth : uint8_t {
  kMoves,       // Only ops that move elements: quick, whatever the size of the model.
  kKnown,       // Every op whose inputs are known.
  kEverything,  // The others too, on stand-ins.
};

struct ReplayOptions {
  Mode mode = Mode::kCpu;
  bool recompute = false;
  bool no_cudnn = false;
  bool quiet = false;     // Discards what kernels print.
  double timeout = 3600;  // In seconds.
  int64_t memory = 0;     // What the child may allocate on the host. 0 is 3/4 of the machine's.
};

// Ordered from best to worst. The last two are both "unknown" to a user.
enum class Certainty : uint8_t { kExact, kApproximate, kStandIn, kMissing };

constexpr bool is_known(Certainty certainty) { return certainty <= Certainty::kApproximate; }

// "exact", "approximate" or "unknown"
std::string_view name_of(Certainty certainty);

using Number = std::variant<int64_t, double>;

// An element that breaks the rule of its op.
struct Offence {
  size_t operand = 0;  // An index into ops::checked_operands.
  Number value;
  Shape position;
  std::optional<int64_t> count;  // Of all offending elements, if all were seen.
};

// A NaN or inf that has done harm. Its position and count are within one tensor of the op.
struct NonFinite {
  enum class Source : uint8_t {
    kUntraced,  // The op is the recorder's alarm: the birth has not been found.
    kMade,      // By the op.
    kCameIn,    // From the batch or an older tensor, and the op is the first to compute with it.
    kReceived,  // From another rank, through the op.
  };

  Source source = Source::kUntraced;
  double value = 0;
  size_t tensor = 0;  // An index into what the op writes if made or received, else into its reads.
  Shape position;
  int64_t count = 0;
  // For an elementwise op, the element of each argument that gave it.
  std::vector<std::pair<std::string, double>> operands;
  std::vector<size_t> spread_by;  // The ops between this one and the alarm, in order.
};

struct Passed {};

struct Failed {
  std::optional<size_t> op;  // Unknown if a device reported it some time later.
  std::string message;
  std::optional<Offence> offence;
  Certainty certainty = Certainty::kExact;  // Of the values that decided it.
  bool may_crash = false;  // The kernel gives no error of its own, so the message is ours.
  std::optional<NonFinite> non_finite;
};

struct Inconclusive {
  std::string reason;
  bool mode_unavailable = false;
  bool reached_end = false;  // No op failed, but some could not be checked or run.
};

using Outcome = std::variant<Passed, Failed, Inconclusive>;

struct Replay {
  Outcome outcome;
  std::string device_type = "cpu";
  int64_t ops_replayed = 0;
  int64_t ops_on_stand_ins = 0;
  int64_t ops_skipped = 0;

  [[nodiscard]] const Failed* failure() const { return std::get_if<Failed>(&outcome); }
};

// Loads libraries that bring a device or custom ops. Throws InputError.
void load_libraries(const std::vector<std::string>& paths);

// Whether one of those libraries defined the op. No other custom op is ever run.
bool was_loaded(const Operator& op);

// Runs the trace in a child process, which a kernel may crash or hang without harm to the caller.
Replay replay(const Capture& capture, const ReplayOptions& options, Depth depth);

// Goes as deep as it takes to get an answer.
Replay replay(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
