#include "recorder/collector/provisional_capture.h"

#include <unistd.h>

#include "recorder/collector/capture_folder.h"

namespace torchrepro::collector {

ProvisionalFolders::ProvisionalFolders(const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto existing = closest_existing(folder);
  for (auto path = std::filesystem::absolute(folder, ignored);
       path != existing && path.has_relative_path(); path = path.parent_path()) {
    missing_.push_back(path);
  }
}

ProvisionalFolders::~ProvisionalFolders() {
  for (const auto& folder : missing_) ::rmdir(folder.c_str());
}

ProvisionalCapture::~ProvisionalCapture() {
  if (!is_kept_) ::unlink(path_.c_str());
}

}  // namespace torchrepro::collector
