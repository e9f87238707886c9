#include "recorder/collector/rescue/rescue_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "recorder/collector/rescue/pending_folder.h"
#include "recorder/collector/rescue/safetensors_writer.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

using Part = StateFile::Part;

constexpr int kRescueVersion = 1;

std::string safetensors_name(const StateFile& file, std::optional<int> rank) {
  return fmt::format("{}{}.safetensors", file.name, rank ? fmt::format("-rank{}", *rank) : "");
}

std::vector<MemoryRange> ranges_to_read(const TrainingState& state) {
  std::vector<MemoryRange> ranges;
  for (const StateFile& file : state.files) {
    for (const StateTensor& tensor : file.tensors) {
      if (!tensor.bytes) ranges.push_back(tensor.range);
    }
  }
  return ranges;
}

class RescueWriter {
 public:
  RescueWriter(RescuePlan plan, const RescueOptions& options)
      : plan_(std::move(plan)),
        options_(options),
        folder_(options.folder),
        total_(plan_.size_in_bytes()) {}

  RescueResult write() {
    for (const RankState& rank : plan_.ranks) write_rank(rank);
    for (const auto& [rank, file] : plan_.generators) {
      const auto name =
          safetensors_name(file, plan_.world_size > 1 ? std::optional(rank) : std::nullopt);
      write_safetensors(folder_.add(name), file, {}, [](const StateTensor&, auto) {});
    }
    for (const auto& [name, text] : plan_.ranks.back().state.texts) {
      if (!plan_.is_per_rank) write_text(name, text);
    }
    leave_out_what_is_not_finite();
    RescueResult result = summarize();
    write_text("rescue.json", index_for(result).dump(2) + "\n");
    result.path = folder_.publish(options_.stem, ".rescue");
    return result;
  }

 private:
  void write_rank(const RankState& rank) {
    JobMemory& memory = rank.process->memory();
    memory.prepare(ranges_to_read(rank.state));
    for (const StateFile& file : rank.state.files) {
      const auto name =
          safetensors_name(file, plan_.is_per_rank ? std::optional(rank.rank) : std::nullopt);
      if (file.part != Part::kModel) optimizer_files_.push_back(name);
      write_safetensors(
          folder_.add(name), file,
          [&](auto ranges, const ByteSink& sink) { memory.read(ranges, sink); },
          [&](const StateTensor& tensor, auto piece) { observe(tensor, piece); });
    }
    require_unchanged(rank);
  }

  // Other buffers and frozen weights may hold infinities on purpose, as masks do.
  void observe(const StateTensor& tensor, std::span<const std::byte> piece) {
    using enum TensorRole;
    if ((tensor.role == kTrained || tensor.role == kOptimizer || tensor.role == kStatistics) &&
        !are_finite(*tensor.type, piece)) {
      if (tensor.role == kTrained)
        throw RescueRefused(fmt::format("the weight `{}` is not finite", tensor.name));
      first_non_finite_.try_emplace(tensor.role, tensor.name);
    }
    for (const RankState& rank : plan_.ranks) rank.process->link().keep_waiting();
    written_ += std::ssize(piece);
    if (!options_.on_progress(written_, total_)) throw RescueRefused("it was stopped by Ctrl-C");
  }

  void leave_out_what_is_not_finite() {
    for (const auto& [role, name] : first_non_finite_) {
      if (role == TensorRole::kStatistics) {
        plan_.caveats.push_back(fmt::format("The running statistic `{}` is not finite.", name));
        continue;
      }
      plan_.drop_optimizer(fmt::format("`{}` is not finite", name));
      for (const auto& file : optimizer_files_) folder_.remove(file);
    }
  }

  void write_text(const std::string& name, const std::string& text) {
    write_fully(folder_.add(name), std::as_bytes(std::span(text)));
  }

  [[nodiscard]] RescueResult summarize() const {
    const RankState& last = plan_.ranks.back();
    RescueResult result{
        .bytes = plan_.size_in_bytes(),
        .finished_steps = last.finished_steps,
        .has_optimizer = last.state.has(Part::kOptimizer),
        .has_scaler = last.state.has(Part::kScaler),
        .separate_ranks = plan_.is_per_rank ? static_cast<int>(plan_.ranks.size()) : 0};
    std::set<std::string> seen;
    const auto add = [&](const std::vector<std::string>& caveats) {
      std::ranges::copy_if(caveats, std::back_inserter(result.caveats),
                           [&](const std::string& caveat) { return seen.insert(caveat).second; });
    };
    for (const RankState& rank : plan_.ranks) add(rank.state.caveats);
    add(plan_.caveats);
    return result;
  }

  [[nodiscard]] nlohmann::ordered_json index_for(const RescueResult& result) const {
    std::set<int> ranks;
    for (const RankState& rank : plan_.ranks) ranks.insert(rank.rank);
    return {{"version", kRescueVersion},          {"finished_steps", result.finished_steps},
            {"written_at", recorder::time_now()}, {"world_size", plan_.world_size},
            {"per_rank", plan_.is_per_rank},      {"ranks", ranks},
            {"caveats", result.caveats},          {"files", folder_.names()}};
  }

  RescuePlan plan_;
  const RescueOptions& options_;
  PendingFolder folder_;
  int64_t total_;
  int64_t written_ = 0;
  std::vector<std::string> optimizer_files_;            // The scaler's files count too.
  std::map<TensorRole, std::string> first_non_finite_;  // The value is the tensor's name.
};

}  // namespace

int64_t RescuePlan::size_in_bytes() const {
  int64_t total = 0;
  for (const RankState& rank : ranks) total += rank.state.size_in_bytes();
  return total;
}

void RescuePlan::drop_optimizer(std::string_view reason) {
  for (RankState& rank : ranks) {
    rank.state.drop(Part::kOptimizer);
    rank.state.drop(Part::kScaler);
  }
  if (!reason.empty()) caveats.push_back(caveat_without_optimizer(reason));
}

RescueResult write_rescue(RescuePlan plan, const RescueOptions& options) {
  return RescueWriter(std::move(plan), options).write();
}

}  // namespace torchrepro::collector
