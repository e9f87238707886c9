#include "recorder/collector/rescue/training_state.h"

#include <fmt/format.h>

#include <algorithm>

#include <nlohmann/json.hpp>

namespace torchrepro::collector {
namespace {

using nlohmann::json;

void require_described(bool holds) {
  if (!holds) throw RescueRefused("the process did not describe its training state");
}

Bytes bytes_of_text(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

template <typename Value>
Value parse_choice(const json& name, const std::map<std::string, Value>& choices) {
  const auto found = choices.find(name.get<std::string>());
  require_described(found != choices.end());
  return found->second;
}

// The names become paths inside the rescue's folder.
std::string parse_file_name(const std::string& name) {
  require_described(!name.empty() && !name.starts_with('.') && name.find('/') == std::string::npos);
  return name;
}

StateTensor parse_state_tensor(const json& in, std::string_view inline_bytes) {
  using enum TensorRole;
  StateTensor tensor{.name = in.at("name"),
                     .role = parse_choice<TensorRole>(in.at("role"), {{"trained", kTrained},
                                                                      {"frozen", kFrozen},
                                                                      {"statistics", kStatistics},
                                                                      {"buffer", kBuffer},
                                                                      {"optimizer", kOptimizer},
                                                                      {"scaler", kScaler}}),
                     .type = find_element_type(in.at("dtype").get<std::string>()),
                     .sizes = in.at("sizes"),
                     .strides = in.at("strides")};
  if (tensor.type == nullptr) {
    throw RescueRefused(fmt::format("`{}` has the type {}, which safetensors cannot hold",
                                    tensor.name, in.at("dtype").get<std::string>()));
  }
  require_described(tensor.sizes.size() == tensor.strides.size());
  const int64_t offset = in.at("offset").get<int64_t>() * tensor.type->size;
  const int64_t size = elements_spanned(tensor.sizes, tensor.strides) * tensor.type->size;
  if (size > 0 && offset + size > in.at("storage_size").get<int64_t>())
    throw RescueRefused(fmt::format("the job has freed the memory of `{}`", tensor.name));
  tensor.range = {in.at("gpu"), in.at("storage").get<uint64_t>() + offset, size};
  if (in.at("is_inline")) {
    require_described(tensor.range.end() <= inline_bytes.size());
    tensor.bytes = bytes_of_text(inline_bytes.substr(tensor.range.address, size));
  }
  return tensor;
}

StateFile parse_state_file(const json& in, std::string_view inline_bytes) {
  using enum StateFile::Part;
  StateFile file{
      .name = parse_file_name(in.at("name")),
      .part = parse_choice<StateFile::Part>(
          in.at("part"), {{"model", kModel}, {"optimizer", kOptimizer}, {"scaler", kScaler}}),
      .details = in.at("details")};
  for (const json& tensor : in.at("tensors"))
    file.tensors.push_back(parse_state_tensor(tensor, inline_bytes));
  return file;
}

}  // namespace

int64_t elements_spanned(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  int64_t count = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return 0;
    count += (sizes[dim] - 1) * strides[dim];
  }
  return count;
}

int64_t StateTensor::size_in_bytes() const {
  int64_t total = type->size;
  for (const int64_t size : sizes) total *= size;
  return total;
}

bool StateTensor::is_contiguous() const {
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0; expected *= sizes[dim]) {
    if (sizes[dim] != 1 && strides[dim] != expected) return size_in_bytes() == 0;
  }
  return true;
}

bool TrainingState::has(StateFile::Part part) const {
  return std::ranges::count(files, part, &StateFile::part) > 0;
}

void TrainingState::drop(StateFile::Part part) {
  std::erase_if(files, [&](const StateFile& file) { return file.part == part; });
}

int64_t TrainingState::size_in_bytes() const {
  int64_t total = 0;
  for (const StateFile& file : files) {
    for (const StateTensor& tensor : file.tensors) total += tensor.size_in_bytes();
  }
  return total;
}

TrainingState parse_training_state(std::string_view response) {
  const size_t line_break = response.rfind('\n');
  require_described(line_break != std::string_view::npos);
  try {
    const json in = json::parse(response.substr(line_break));
    if (in.contains("refusal")) throw RescueRefused(in.at("refusal").get<std::string>());
    TrainingState state{.caveats = in.at("caveats"),
                        .optimizer_problem = in.at("optimizer_problem"),
                        .has_stock_optimizers = in.at("has_stock_optimizers"),
                        .is_replicated = in.at("is_replicated"),
                        .is_sharded = in.at("is_sharded"),
                        .local_ranks = in.at("local_ranks")};
    for (const json& file : in.at("files"))
      state.files.push_back(parse_state_file(file, response.substr(0, line_break)));
    for (const auto& text : in.at("texts").items())
      state.texts[parse_file_name(text.key())] = text.value();
    return state;
  } catch (const json::exception&) {
    throw RescueRefused("the process did not finish describing its training state");
  }
}

StateFile file_of_generators(const std::map<int, std::string>& generators) {
  StateFile file{.name = "random", .part = StateFile::Part::kGenerators};
  for (const auto& [gpu, state] : generators) {
    file.tensors.push_back({.name = gpu < 0 ? "cpu" : fmt::format("cuda:{}", gpu),
                            .role = TensorRole::kGenerator,
                            .type = find_element_type("uint8"),
                            .sizes = {std::ssize(state)},
                            .strides = {1},
                            .bytes = bytes_of_text(state)});
  }
  return file;
}

}  // namespace torchrepro::collector
