#include "recorder/snapshots/weights.h"

#include <ATen/core/TensorBase.h>

namespace torchrepro::recorder {
namespace {

// A tensor handle that owns no reference.
class Borrowed {
 public:
  explicit Borrowed(const c10::TensorImpl& tensor)
      : handle_(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim(
            const_cast<c10::TensorImpl*>(&tensor))) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { handle_.unsafeReleaseTensorImpl(); }

  const at::TensorBase* operator->() const { return &handle_; }

 private:
  at::TensorBase handle_;
};

}  // namespace

c10::TensorImpl& base_of(const c10::TensorImpl& tensor) {
  const Borrowed handle(tensor);
  return *(handle->is_view() ? handle->_base().unsafeGetTensorImpl()
                             : handle->unsafeGetTensorImpl());
}

bool is_weight(const c10::TensorImpl& tensor) {
  return tensor.requires_grad() && Borrowed(base_of(tensor))->is_leaf();
}

bool is_or_was_weight(const c10::TensorImpl& tensor) {
  if (tensor.autograd_meta() == nullptr) return false;
  const c10::TensorImpl& base = base_of(tensor);
  return base.autograd_meta() != nullptr && Borrowed(base)->is_leaf();
}

}  // namespace torchrepro::recorder
