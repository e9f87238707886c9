#pragma once

#include <functional>

#include "base/sandbox/call_table.h"
#include "base/sandbox/isolation.h"
#include "base/sandbox/listings.h"
#include "base/sandbox/system_call.h"

namespace torchrepro::sandbox {

// Says how the supervisor changes one system call. If no field is set, the kernel runs the call
// unchanged.
struct Diversion {
  std::optional<int64_t> result;     // The job gets this result, and the kernel skips the call.
  std::optional<int> other_call;     // The kernel runs the call with this number instead.
  std::map<int, std::string> paths;  // New strings for arguments, by the arguments' indices.
  std::map<int, uint64_t> numbers;   // New values for arguments, by the arguments' indices.
  // Takes the kernel's result, and returns the result that the job gets.
  std::function<int64_t(int64_t)> afterwards;
};

// Decides how to change each system call of a supervised job, so that the job sees an Overlay. A
// call that can change a file reaches the kernel only with a private backing in place of the job's
// path. Only the supervisor uses this class, on one thread.
class Diverter {
 public:
  explicit Diverter(std::optional<Isolation> isolation);

  // Returns the changes to a call, or throws CannotDivert. A call whose Diversion has `paths` may
  // be decided a second time, which has no further effect.
  Diversion decide(const SystemCall& call);

 private:
  struct Request;

  Diversion dispatch(const Request& request);
  [[nodiscard]] Location locate(const Request& request, PathArguments arguments,
                                bool follows) const;
  [[nodiscard]] Diversion look_up(const Request& request) const;
  Diversion open(const Request& request);
  Diversion open_existing(const Request& request, const Location& file, int flags);
  void check_special_file(const Location& file, const struct stat& status, bool writes) const;
  bool take_from_copy_budget(int64_t size);
  Diversion truncate(const Request& request);
  Diversion set_attribute(const Request& request);
  Diversion make(const Request& request, Overlay::NewFile kind);
  Diversion hard_link(const Request& request);
  Diversion rename(const Request& request);
  Diversion remove(const Request& request, bool is_folder);
  Diversion list(const Request& request);
  [[nodiscard]] Diversion get_folder(const Request& request) const;
  Diversion use_socket_address(const Request& request);
  [[nodiscard]] Diversion write(const Request& request) const;
  [[nodiscard]] bool is_held_read_only(const Request& request) const;

  Overlay overlay_;
  Listings listings_;
  std::optional<Isolation> isolation_;
  // The real files that the job asked to open for writing, but that were opened read-only.
  std::set<FileIdentity> held_read_only_;
  int64_t copied_bytes_ = 0;
};

}  // namespace torchrepro::sandbox
