#pragma once

#include "backend/driver.hpp"
#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit {

/// Packs a call's parameters, by value, and queues its kernel in the current context.
void launch_forward(const Driver& driver, const Device& device, const Call& call,
                    const Traits& traits, void* function, void* stream);

}  // namespace attnjit
