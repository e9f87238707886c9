#pragma once

#include <c10/core/TensorImpl.h>

// Reads what autograd knows about a tensor that an op uses. These functions run under the
// recording's lock, so they take no reference to the tensor: taking a reference may take the GIL.
namespace torchrepro::recorder {

// Returns the tensor that this tensor is a view of, or else the tensor itself.
c10::TensorImpl& base_of(const c10::TensorImpl& tensor);

// Returns whether the tensor is a trained weight, or a view of one.
bool is_weight(const c10::TensorImpl& tensor);

// Like is_weight, but also true for a frozen weight. A frozen weight still has autograd metadata,
// which a buffer never has.
bool is_or_was_weight(const c10::TensorImpl& tensor);

}  // namespace torchrepro::recorder
