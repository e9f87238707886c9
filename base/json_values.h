#pragma once

#include <optional>
#include <variant>

#include <nlohmann/json.hpp>

// Adds conversions for std::optional and std::variant to nlohmann's JSON library. Include this
// header wherever a struct with such a member is sent to another process.
template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json(nullptr);
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

template <typename... Types>
struct nlohmann::adl_serializer<std::variant<Types...>> {
  using Variant = std::variant<Types...>;
  static void to_json(json& out, const Variant& value) {
    out = json::array({value.index()});
    std::visit(
        [&]<typename T>(const T& held) {
          if constexpr (!std::is_same_v<T, std::monostate>) out.push_back(held);
        },
        value);
  }
  static void from_json(const json& in, Variant& value) {
    size_t index = 0;
    ((in.at(0) == index++ ? void(value = held_in<Types>(in)) : void()), ...);
  }

 private:
  template <typename T>
  static T held_in(const json& in) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else {
      return in.at(1).get<T>();
    }
  }
};
