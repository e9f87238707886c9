#include "replayer/report/cause_text.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/overloaded.h"
#include "base/text.h"
#include "pytorch/ops/display_name.h"
#include "replayer/report/loss_plot.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr size_t kMostLeakLines = 4;
constexpr size_t kMostThreads = 64;
constexpr int kMemoryRows = 5;

std::string describe_shape(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string_view iteration_of(const OutOfMemory& memory) {
  return memory.counts_steps ? "step" : "batch";
}

std::string summarize(const OutOfMemory& memory) {
  if (memory.leak)
    return fmt::format(": it leaks {} in each {}", format_size(memory.leak->bytes_per_iteration),
                       iteration_of(memory));
  if (memory.long_batch) return ", on a batch with far longer samples than any before";
  return memory.fragmentation ? ", because its free memory is fragmented" : "";
}

std::string summarize(const ReducerError& error) {
  const auto which = error.parameter_count == 1 && !error.parameters.empty()
                         ? printable(error.parameters[0].name)
                         : count_of(error.parameter_count, "parameter");
  return error.problem == ReducerError::Problem::kUnused
             ? "DDP got no gradient for " + which
             : "DDP was told twice that the gradient of " + which + " is ready";
}

// Adds the rows of one cause.
class CauseWriter {
 public:
  CauseWriter(TextBlock& block, const CauseReport& report) : block_(block), report_(report) {}

  void operator()(const OutOfMemory& memory) {
    if (memory.leak) add_leak(memory, *memory.leak);
    if (!memory.leak && keeps_much_steadily(memory)) {
      block_.add("Kept", fmt::format("The job holds {} of tensors from earlier steps or batches. "
                                     "Their total no longer grows.",
                                     format_size(memory.steady_bytes)));
    }
    if (const auto& batch = memory.long_batch) {
      block_.add("Batch",
                 fmt::format("{} is {}. The largest before it was {}.", printable(batch->field),
                             describe_shape(batch->shape), describe_shape(batch->largest_before)));
    }
    if (const auto& pieces = memory.fragmentation) {
      block_.add("Pieces", fmt::format("The allocator holds {} that no tensor uses, but in no "
                                       "piece of the {} that the op needs.",
                                       format_size(pieces->unused_bytes),
                                       format_size(pieces->requested_bytes)));
    }
    if (memory.curve.size() < 3) return;
    std::vector<PlotPoint> points;
    points.reserve(memory.curve.size());
    for (const auto& [iteration, bytes] : memory.curve)
      points.push_back({iteration, static_cast<double>(bytes) / 1e6});
    block_.add("Growth",
               fmt::format("MB of the living tensors that had been made by each {}\n{}",
                           iteration_of(memory),
                           plot(points, kMemoryRows, memory.counts_steps ? "steps" : "batches",
                                /*is_linear=*/true)));
  }

  void operator()(const ChangedInPlace& change) {
    add_op("Needed", change.needed_by, "saved the tensor for its backward pass");
    add_op("Changed", change.changed_by,
           change.is_changed_by_optimizer ? "then updated that weight"
                                          : "then changed the tensor in place");
  }

  void operator()(const SecondBackward& second) {
    add_op("Carried", second.carried_by, "linked the new graph to the old graph");
    add_op("Old graph", second.freed_op, "saved tensors that the backward pass needs again");
    add_op("Freed", second.freed_by, "freed those tensors");
  }

  void operator()(const NoGradient& missing) {
    // The phrases are in the order of the enumerators.
    constexpr const char* kPhrases[] = {
        "ran with gradients turned off", "took the value without its graph",
        "has no gradient, since its result is not a real number",
        "made a new tensor from Python's numbers, which have no graph"};
    const char* heading = "Cut off";
    for (const auto& [how, at] : missing.cuts) {
      Place place = at;
      if (how == NoGradient::Cut::How::kRebuilt) place.op.clear();
      add_op(std::exchange(heading, ""), place, kPhrases[static_cast<size_t>(how)]);
    }
    if (missing.has_no_trainable_weight)
      block_.add("Weights", "No op of this step has used a weight that requires a gradient.");
    add_last_freezing(missing.frozen_at);
  }

  void operator()(const ReducerError& error) {
    const char* heading = "Parameter";
    for (const auto& [name, use, used_at] : error.parameters) {
      const auto module = printable(name.substr(0, name.rfind('.')));
      const auto why =
          use == ReducerError::Use::kNotRun
              ? fmt::format(": the last forward pass on this rank did not use {}.", module)
          : use == ReducerError::Use::kDoesNotReachLoss
              ? fmt::format(": {} ran{}, but its result does not reach the loss.", module,
                            at_place(used_at ? located(*used_at).own : std::nullopt))
              : ", of the module " + module;
      block_.add(std::exchange(heading, ""), printable(name) + why);
    }
    if (const int64_t more = error.parameter_count - std::ssize(error.parameters); more > 0)
      block_.add("", fmt::format("and {} more", more));
    if (error.problem == ReducerError::Problem::kUnused || !error.is_in_reentrant_checkpoint)
      return;
    block_.add("Why",
               error.finds_unused_parameters
                   ? "The parameter lies in a checkpoint with use_reentrant=True, where "
                     "find_unused_parameters=True cannot see it. DDP took the parameter for "
                     "unused, and then the checkpoint's own backward pass reached it."
                   : "The parameter lies in a checkpoint with use_reentrant=True, which runs a "
                     "backward pass of its own. Another pass had reached the parameter already.");
  }

  void operator()(const ShapeChange& change) {
    if (change.first_at) {
      block_.add("Departs",
                 with_line(*change.first_at,
                           fmt::format("Its result is {}, and was {} when the op last passed.",
                                       describe_shape(change.first.shape),
                                       describe_shape(change.first.shape_before))));
    }
    if (change.field.empty()) return;
    const bool has_other_size = change.samples != change.samples_before;
    block_.add(
        "Batch",
        fmt::format("{}{} is {}, and was {} when the op last passed.",
                    has_other_size
                        ? fmt::format("This batch has {}, and the one before had {}.\n",
                                      count_of(change.samples, "sample"), change.samples_before)
                        : "",
                    printable(change.field), describe_shape(change.batch.shape),
                    describe_shape(change.batch.shape_before)));
  }

  void operator()(const Stall& stall) {
    for (const Stall::Thread& thread : std::views::take(stall.threads, kMostThreads)) {
      const auto& [own, innermost, module] = located(thread.at);
      std::vector<std::string> lines;
      if (thread.sample) lines.push_back(fmt::format("is fetching sample {}", *thread.sample));
      if (own) lines.push_back(describe_source(*own));
      if (innermost) {
        lines.push_back(
            fmt::format("in {} at {}:{}", printable(innermost->function),
                        printable(std::filesystem::path(innermost->file).filename().string()),
                        innermost->line));
      }
      block_.add(thread.is_loader_worker ? "Worker"
                 : thread.is_main        ? "Main"
                                         : "Thread",
                 fmt::format("{}", fmt::join(lines, "\n")));
    }
    if (stall.threads.size() > kMostThreads)
      block_.add("", fmt::format("and {} more threads", stall.threads.size() - kMostThreads));
    if (stall.device_is_working)
      block_.add("Device", *stall.device_is_working
                               ? "has not finished the work that the job has queued."
                               : "has finished all the work that was marked for it.");
  }

  void operator()(const NoLearning& finding) {
    using enum NoLearning::Reason;
    const auto weights = count_of(finding.optimizer_weights, "weight");
    block_.add(
        "Weights",
        finding.reason == kNoGradient
            ? fmt::format("The optimizer holds {}, and none has had a gradient at its step.",
                          weights)
        : finding.reason == kOtherWeights
            ? fmt::format("The optimizer holds {}, but the model trains with other weights.",
                          weights)
        : finding.optimizer_weights == 0
            ? "The optimizer holds no weight, and the model's weights are frozen."
            : fmt::format("The optimizer holds {}, and all are frozen: requires_grad is False.",
                          weights));
    add_last_freezing(finding.frozen_at);
    const auto line_of = [&](const std::optional<Place>& place) {
      return place && located(*place).own ? describe_source(*located(*place).own) : "";
    };
    const auto held = line_of(finding.optimizer_weights_made_at);
    const auto used = line_of(finding.model_weights_made_at);
    if (held == used) return;
    if (!held.empty()) block_.add("Held", held + "\nThis line made the optimizer's weights.");
    if (!used.empty())
      block_.add("Used",
                 used + "\nThis line made a weight that the model uses, and the optimizer lacks.");
  }

 private:
  [[nodiscard]] const CauseReport::Located& located(const Place& place) const {
    return report_.places.at(place.frame);
  }

  // Returns the user's line of a place, with the sentence below that line.
  [[nodiscard]] std::string with_line(const Place& place, const std::string& sentence) const {
    const auto& own = located(place).own;
    return own ? describe_source(*own) + "\n" + sentence : sentence;
  }

  void add_op(const std::string& heading, const std::optional<Place>& place,
              std::string_view action) {
    if (!place) return;
    const std::string& module = located(*place).module;
    block_.add(
        heading,
        with_line(
            *place,
            fmt::format("{} {}{} {}.",
                        place->step ? fmt::format("In step {},", *place->step) : "Here,",
                        place->op.empty() ? "this line" : printable(ops::display_name(place->op)),
                        module.empty() ? "" : " in " + printable(module), action)));
  }

  void add_last_freezing(const std::optional<Place>& place) {
    if (place && located(*place).own)
      block_.add("Frozen",
                 with_line(*place, "This was the last line to set requires_grad to False."));
  }

  void add_leak(const OutOfMemory& memory, const OutOfMemory::Leak& leak) {
    if (!leak.since) {
      const auto sentence = fmt::format(
          "In each {}, one tensor is replaced by a copy that is {} larger. The tensor has reached "
          "{}.",
          iteration_of(memory), format_size(leak.bytes_per_iteration), format_size(leak.bytes));
      return block_.add("Leak",
                        leak.sites.empty() ? sentence : with_line(leak.sites[0].made_at, sentence));
    }
    // The layers of a model have separate call stacks, and share their lines.
    std::vector<std::pair<std::string, int64_t>> lines;
    for (const auto& [made_at, bytes] : leak.sites) {
      const auto& [own, innermost, module] = located(made_at);
      const auto text = (module.empty() ? "" : " in " + printable(without_numbers(module))) +
                        (own ? at_place(own) + "  " + printable(first_line(own->statement)) : "");
      auto same = std::ranges::find(lines, text, &std::pair<std::string, int64_t>::first);
      if (same == lines.end()) same = lines.emplace(same, text, 0);
      same->second += std::clamp<int64_t>(bytes, 0, int64_t{1} << 48);
    }
    std::ranges::stable_sort(lines, std::greater<>(), &std::pair<std::string, int64_t>::second);
    block_.add(
        "Leak",
        fmt::format(
            "The job has kept about {} from each {} since {} {}. That is {} of its {} of tensors.",
            format_size(leak.bytes_per_iteration), iteration_of(memory), iteration_of(memory),
            *leak.since, format_size(leak.bytes), format_size(memory.live_bytes)));
    for (const auto& [text, bytes] : std::views::take(lines, kMostLeakLines)) {
      if (bytes >= lines[0].second / 100) block_.add("", format_size(bytes) + " made" + text);
    }
    if (leak.graph_of)
      block_.add("Held by", with_line(*leak.graph_of,
                                      "The job keeps this result with its autograd graph, and the "
                                      "graph holds those tensors."));
  }

  TextBlock& block_;
  const CauseReport& report_;
};

}  // namespace

std::string describe_autograd_error(const Cause& cause) {
  if (std::holds_alternative<ChangedInPlace>(cause))
    return "a tensor that the backward pass needs was changed in place";
  return std::holds_alternative<SecondBackward>(cause)
             ? "the backward pass ran into a graph that was already freed"
             : "the loss has no gradient";
}

std::string describe_cause_briefly(const Report& report, const std::string& on_rank) {
  const int64_t step = report.job.last_step;
  const auto failed = [&](const std::string& what) {
    return fmt::format("step {} failed{}: {}", step, on_rank, what);
  };
  const auto ran_out = [&](bool is_host, const std::string& reason) {
    return fmt::format("step {} ran out of {} memory{}{}", step, is_host ? "host" : "GPU", on_rank,
                       reason);
  };
  const auto& exhaustion = report.job.out_of_memory;
  if (!report.cause) return "";
  return std::visit(
      Overloaded{[&](const OutOfMemory& memory) {
                   // Nothing proves that a process was killed for its memory.
                   if (!exhaustion) return std::string();
                   return ran_out(memory.device == "cpu", exhaustion->is_step_too_large
                                                              ? ": the step is too large"
                                                              : summarize(memory));
                 },
                 [&](const auto& /*of_autograd*/) {
                   return failed(describe_autograd_error(report.cause->cause));
                 },
                 [&](const ReducerError& error) { return failed(summarize(error)); },
                 [&](const ShapeChange&) { return std::string(); },
                 [&](const Stall& stall) {
                   return fmt::format("the job has run no op for {} s{}, since an op of step {}",
                                      stall.seconds, on_rank, step);
                 },
                 [&](const NoLearning& finding) {
                   return fmt::format("the job cannot learn{}: no weight has been updated in {}",
                                      on_rank, count_of(finding.steps, "step"));
                 }},
      report.cause->cause);
}

void add_cause_rows(TextBlock& block, const CauseReport& report) {
  std::visit(CauseWriter(block, report), report.cause);
}

}  // namespace torchrepro
