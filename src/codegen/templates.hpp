#pragma once

#include <span>

#include "backend/compiler.hpp"

namespace attnjit {

/// The files under templates/, embedded by the build.
std::span<const Header> embedded_templates();

}  // namespace attnjit
