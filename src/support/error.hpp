#pragma once

#include <string_view>

#include <attnjit/error.hpp>
#include <fmt/format.h>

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
