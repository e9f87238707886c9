#pragma once

#include <c10/core/TensorImpl.h>

// What autograd knows of a tensor that an op uses. These take no reference to it: that may take the
// GIL, and they are called under the recording's lock.
namespace torchrepro::recorder {

// The tensor that this is a view of, or else itself.
c10::TensorImpl& base_of(const c10::TensorImpl& tensor);

// Whether it is a trained weight, or a view of one.
bool is_weight(const c10::TensorImpl& tensor);

// A frozen weight still has autograd metadata, which a buffer never has.
bool is_or_was_weight(const c10::TensorImpl& tensor);

}  // namespace torchrepro::recorder
