// What every stand-in for NVRTC shares: the functions of version 12.3, for sm_70 and sm_80.
#pragma once

#include <string>

#include "backend/cuda/nvrtc_api.hpp"

namespace stand_in {

/// Each stand-in has its own. It turns a source into a binary; or, if it fails, into a log.
attnjit::cuda::Result compile(std::string& text);

}  // namespace stand_in
