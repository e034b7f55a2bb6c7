#include "backend/hip/code_object.hpp"

#include <nlohmann/json.hpp>

namespace attnjit::hip {

/// The metadata is an ELF note of type 32 in MessagePack, which ends by itself.
int scratch_bytes(std::string_view code_object) {
  constexpr std::string_view type_and_name{"\x20\0\0\0AMDGPU\0\0", 12};
  const std::size_t note = code_object.find(type_and_name);
  if (note == std::string_view::npos) return 0;
  const auto metadata =
      nlohmann::json::from_msgpack(code_object.substr(note + type_and_name.size()), false, false);
  if (!metadata.is_object()) return 0;
  return metadata.value(
      nlohmann::json::json_pointer("/amdhsa.kernels/0/.private_segment_fixed_size"), 0);
}

}  // namespace attnjit::hip
