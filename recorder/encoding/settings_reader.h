#pragma once

#include <c10/core/DefaultDtype.h>

#include "pytorch/ops/settings.h"
#include "recorder/encoding/hooked_op.h"

namespace torchrepro::recorder {

// Reads torch's global settings for each op's record. Reading them all takes hundreds of
// instructions, so an op takes over the last values of the settings that cannot affect the op. The
// Recording calls this class under the recording's lock, on the thread that runs the op.
class SettingsReader {
 public:
  void update_for(const HookedOp& op, bool on_accelerator) {
    if (op.effect == Effect::kView && has_settings_) return;
    has_settings_ = true;
    default_dtype_ = static_cast<uint8_t>(c10::get_default_dtype_as_scalartype());
    settings_ = ops::current_settings(on_accelerator);
    if (op.may_multiply_matrices) settings_ |= ops::current_product_settings(on_accelerator);
    if (!on_accelerator) return;
    if (op.may_use_cuda_switches || !cuda_switches_) cuda_switches_ = ops::current_cuda_switches();
    settings_ |= *cuda_switches_;
  }

  // Makes the next op read all settings.
  void forget() { *this = {}; }

  [[nodiscard]] Settings settings() const { return settings_; }
  [[nodiscard]] uint8_t default_dtype() const { return default_dtype_; }

 private:
  bool has_settings_ = false;
  uint8_t default_dtype_ = 0;
  Settings settings_ = 0;
  std::optional<Settings> cuda_switches_;
};

}  // namespace torchrepro::recorder
