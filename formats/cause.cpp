#include "formats/cause.h"

#include "base/error.h"

namespace torchrepro {

NLOHMANN_JSON_SERIALIZE_ENUM(NoGradient::Cut::How,
                             {{NoGradient::Cut::How::kDetached, "detached"},
                              {NoGradient::Cut::How::kGradOff, "grad_off"},
                              {NoGradient::Cut::How::kNotDifferentiable, "not_differentiable"},
                              {NoGradient::Cut::How::kRebuilt, "rebuilt"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ReducerError::Problem,
                             {{ReducerError::Problem::kUnused, "unused"},
                              {ReducerError::Problem::kReachedTwice, "reached_twice"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ReducerError::Use,
                             {{ReducerError::Use::kUnknown, nullptr},
                              {ReducerError::Use::kNotRun, "not_run"},
                              {ReducerError::Use::kDoesNotReachLoss, "does_not_reach_loss"}})
NLOHMANN_JSON_SERIALIZE_ENUM(NoLearning::Reason,
                             {{NoLearning::Reason::kNoGradient, "no_gradient"},
                              {NoLearning::Reason::kFrozen, "frozen"},
                              {NoLearning::Reason::kOtherWeights, "other_weights"}})

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, frame, step, op)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutOfMemory::Leak::Site, made_at, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutOfMemory::Leak, bytes, bytes_per_iteration, since, sites,
                                   graph_of)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutOfMemory::LongBatch, batch, field, shape, largest_before,
                                   row_elements_before)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutOfMemory::Fragmentation, requested_bytes, unused_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutOfMemory, device, live_bytes, counts_steps, curve,
                                   steady_bytes, leak, long_batch, fragmentation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChangedInPlace, needed_by, changed_by, is_changed_by_optimizer,
                                   needed_by_op, changed_by_op)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SecondBackward, freed_op, freed_by, carried_by)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoGradient::Cut, how, at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoGradient, cuts, has_no_trainable_weight, frozen_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReducerError::Parameter, name, use, used_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReducerError, problem, parameters, parameter_count,
                                   finds_unused_parameters, is_in_reentrant_checkpoint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShapeChange::Difference, shape, shape_before)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShapeChange, first_at, first, field, batch, samples,
                                   samples_before)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stall::Thread, at, is_main, is_loader_worker, sample)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stall, seconds, device_is_working, threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoLearning, reason, steps, optimizer_weights, frozen_at,
                                   optimizer_weights_made_at, model_weights_made_at)

namespace {

using nlohmann::json;

// The names are in the order of the variant's types.
constexpr std::string_view kKinds[] = {"out_of_memory", "changed_in_place", "second_backward",
                                       "no_gradient",   "ddp_reducer",      "shape_change",
                                       "stall",         "no_learning"};
static_assert(std::size(kKinds) == std::variant_size_v<Cause>);

template <size_t Index = 0>
Cause parse_kind(std::string_view kind, const json& members) {
  if constexpr (Index == std::variant_size_v<Cause>) {
    throw InputError("the cause is of an unknown kind");
  } else {
    return kind == kKinds[Index] ? members.get<std::variant_alternative_t<Index, Cause>>()
                                 : parse_kind<Index + 1>(kind, members);
  }
}

}  // namespace

json cause_to_json(const Cause& cause) {
  json out = std::visit([](const auto& members) { return json(members); }, cause);
  out["kind"] = kKinds[cause.index()];
  return out;
}

Cause cause_from_json(const json& in) { return parse_kind(in.at("kind").get<std::string>(), in); }

void for_each_place(json& in, const std::function<void(json&)>& visit) {
  if (in.contains("frame")) return visit(in);
  if (!in.is_structured()) return;
  for (json& part : in) for_each_place(part, visit);
}

void store_cause(Capture& capture, const Cause& cause) {
  capture.facts[std::string(facts::kCause)] =
      cause_to_json(cause).dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
}

std::optional<Cause> stored_cause(const Capture& capture) try {
  const auto stored = capture.facts.find(facts::kCause);
  if (stored == capture.facts.end()) return std::nullopt;
  Cause cause = cause_from_json(json::parse(stored->second));
  // The parsed members are checked, since the stored text may nest without limit.
  json members = cause_to_json(cause);
  bool has_all_frames = true;
  for_each_place(members, [&](const json& place) {
    has_all_frames &= place.at("frame") <= capture.frames.size();
  });
  return has_all_frames ? std::optional(std::move(cause)) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace torchrepro
