#include "replayer/cpu_forms/forms.h"

#include <unordered_map>

namespace torchrepro::replayer::cpu_forms {
namespace {

constexpr Form kOthers[] = {
    {"_pin_memory", [](const Arguments& in) -> Results { return {in.tensor("self").clone()}; }},
};

const Form* find(const c10::OperatorName& name) {
  static const auto forms = [] {
    std::unordered_map<std::string, const Form*> all;
    for (const auto family : {rnn_cells(), std::span<const Form>(kOthers)}) {
      for (const auto& form : family) all["aten::" + std::string(form.op)] = &form;
    }
    return all;
  }();
  const auto found = forms.find(c10::toString(name));
  return found == forms.end() ? nullptr : found->second;
}

}  // namespace

bool run(const c10::OperatorHandle& op, c10::Stack& stack) {
  const Form* form = find(op.operator_name());
  if (form != nullptr) stack = form->run({op.schema(), stack});
  return form != nullptr;
}

}  // namespace torchrepro::replayer::cpu_forms
