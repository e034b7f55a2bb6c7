#pragma once

#include <fmt/format.h>

#include <attnjit/error.hpp>
#include <string_view>

namespace attnjit {

template <class Value>
[[noreturn, gnu::cold]] void fail(ErrorCode code, std::string_view field, const Value& value,
                                  std::string_view remedy) {
  throw Error(code, std::string(field), fmt::to_string(value), std::string(remedy));
}

template <class Value>
[[noreturn, gnu::cold]] void refuse(std::string_view field, const Value& value,
                                    std::string_view remedy) {
  fail(ErrorCode::invalid_argument, field, value, remedy);
}

}  // namespace attnjit
