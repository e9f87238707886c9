#pragma once

#include <c10/util/flat_hash_map.h>

#include "recorder/snapshots/operands.h"
#include "recorder/triggers/call_history.h"

namespace torchrepro::recorder {

// Decides where the job's streams get marks, so that the last mark that a dead device has written
// shows which kernel faulted. The Recording calls it under the recording's lock, while a window is
// open.
//
// A scope gets a mark on either side. The scopes are the kernel launches, the custom ops, the ops
// on huge tensors, and the calls of autograd functions that may launch a kernel unseen. Other ops
// share a mark with a few dozen more.
class StreamMarks {
 public:
  // What a call of an autograd function carries from its start to its end.
  struct OpenFunction {
    uint64_t scope = 0;  // 0 if the call has no marks.
    uint32_t stream = 0;
    uint64_t site = 0;
    uint64_t seen_kernels = 0;
  };

  // A tensor argument of an autograd function, with its index in the call.
  using FunctionArguments = std::span<const std::pair<const c10::TensorImpl*, uint32_t>>;

  StreamMarks(Journal& journal, DeviceQueue& queue) : journal_(journal), queue_(queue) {}

  // Call this function for an op on a device, as the last step before the op runs.
  void before_op(const HookedOp& op, c10::Device device, const std::vector<Use>& arguments,
                 OpenOp& open);

  // Call this function for an op with a `marked_stream`, once the op has returned or raised.
  void after_op(const OpenOp& open);

  // Returns whether the calls of this function get marks. A function that has called a Triton
  // kernel or a custom op gets none, since those have marks of their own.
  bool wants_function(uint64_t site) { return !functions_[site].has_seen_kernel; }
  OpenFunction begin_function(uint64_t site, std::string_view name, journal::FunctionStart start,
                              c10::Device device, FunctionArguments arguments);
  void end_function(const OpenFunction& open);

 private:
  struct FunctionSite {
    CallHistory history;
    bool has_seen_kernel = false;
  };

  void close(uint32_t stream, uint64_t scope);
  void compare(CallHistory& history, uint64_t scope, const c10::TensorImpl& tensor,
               uint32_t argument);

  Journal& journal_;
  DeviceQueue& queue_;
  RecordBuffer buffer_;
  uint32_t last_stream_ = 0;
  int ops_until_mark_ = 0;
  int64_t device_ops_ = 0;
  uint64_t seen_kernels_ = 0;
  uint64_t next_scope_ = journal::FunctionStart::kFirstScope;
  // The frames whose allocations an op has read although no op had written to them. A kernel that
  // the recorder cannot see must have filled that memory.
  ska::flat_hash_set<uint32_t> filled_unseen_;
  ska::flat_hash_map<uint32_t, CallHistory> custom_ops_;  // Keyed by the operator's id.
  ska::flat_hash_map<uint64_t, FunctionSite> functions_;
};

}  // namespace torchrepro::recorder
