#include "recorder/journal/clues.h"

namespace torchrepro::journal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AutogradClue, error, node, storage, path_to_loss)

void write_clues(Header& header, const Clues& clues) {
  nlohmann::json out = {{"autograd", clues.autograd}, {"reducer_storages", clues.reducer_storages}};
  for (const Cause& cause : clues.causes) out["causes"].push_back(cause_to_json(cause));
  put_text(header.clues, out.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Clues read_clues(const Header& header, const std::function<uint32_t(uint32_t)>& translate_frame) {
  auto in = nlohmann::json::parse(text_of(header.clues), nullptr, /*allow_exceptions=*/false);
  if (!in.is_object()) return {};
  for_each_place(in,
                 [&](nlohmann::json& place) { place["frame"] = translate_frame(place["frame"]); });
  Clues clues{.autograd = in.at("autograd"), .reducer_storages = in.at("reducer_storages")};
  for (const auto& cause : in["causes"]) clues.causes.push_back(cause_from_json(cause));
  return clues;
}

}  // namespace torchrepro::journal
