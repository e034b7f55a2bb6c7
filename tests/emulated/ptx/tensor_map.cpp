#include "emulated/ptx/tensor_map.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "emulated/machine.hpp"
#include "emulated/threads.hpp"

namespace emulated::ptx {
namespace {

constexpr unsigned most_axes = 5;
constexpr int type_fp32 = 7;
constexpr int first_float_type = 6;
constexpr std::array type_bytes{1U, 2U, 4U, 4U, 8U, 8U, 2U, 4U, 8U, 2U, 4U, 4U, 4U};

struct TensorMap {
  static constexpr std::uint32_t encoded = 0x70616d74;

  std::uint32_t mark;
  std::uint8_t type;
  std::uint8_t rank;
  std::uint8_t swizzle_span;
  char* data;
  std::array<std::int64_t, most_axes> extents;
  std::array<std::int64_t, most_axes> strides;
  std::array<std::uint16_t, most_axes> box;
};
static_assert(sizeof(TensorMap) <= 128);

bool is_aligned(const void* pointer, unsigned bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

bool within(auto value, std::uint64_t least, std::uint64_t most) {
  return std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most);
}

unsigned row_bytes(const TiledArguments& given) { return given.box[0] * type_bytes[given.type]; }
unsigned swizzle_span(const TiledArguments& given) { return piece_bytes << given.swizzle; }

/// The rules of the driver's manual, but for one: it shows strides that grow from axis to axis, and
/// a real driver takes them in any order.
void check_as_the_driver(const void* map, const TiledArguments& given) {
  require(map != nullptr && is_aligned(map, 64), "tensorMap is not aligned to 64 bytes");
  require(within(given.type, 0, type_bytes.size() - 1), "tensorDataType is {}", given.type);
  require(within(given.interleave, 0, 2), "interleave is {}", given.interleave);
  require(within(given.swizzle, 0, 3), "swizzle is {}", given.swizzle);
  require(within(given.promotion, 0, 3), "l2Promotion is {}", given.promotion);
  require(within(given.fill, 0, given.type >= first_float_type ? 1 : 0),
          "oobFill is {} for type {}", given.fill, given.type);
  require(within(given.rank, given.interleave == 0 ? 1 : 3, most_axes), "tensorRank is {}",
          given.rank);
  const unsigned alignment = given.interleave == 2 ? 32 : 16;
  require(given.data != nullptr && is_aligned(given.data, alignment),
          "globalAddress is {}, and must be aligned to {} bytes", given.data, alignment);
  for (unsigned axis = 0; axis < given.rank; ++axis) {
    require(within(given.extents[axis], 1, Word{1} << 32), "globalDim[{}] is {}", axis,
            given.extents[axis]);
    require(within(given.box[axis], 1, 256), "boxDim[{}] is {}", axis, given.box[axis]);
    require(within(given.steps[axis], 1, 8), "elementStrides[{}] is {}", axis, given.steps[axis]);
    if (axis + 1 == given.rank) break;
    require(given.strides[axis] % alignment == 0 && given.strides[axis] < Word{1} << 40,
            "globalStrides[{}] is {}", axis, given.strides[axis]);
  }
  require(given.interleave != 2 || given.swizzle == 1, "swizzle must be 32B, as interleave is");
  if (given.interleave != 0) return;
  require(row_bytes(given) % piece_bytes == 0, "boxDim[0] has {} bytes, which is no multiple of 16",
          row_bytes(given));
  require(given.swizzle == 0 || row_bytes(given) <= swizzle_span(given),
          "boxDim[0] has {} bytes, which is more than the swizzle's", row_bytes(given));
}

void check_emulated(const TiledArguments& given) {
  require(given.interleave == 0, "the emulator lacks interleaved layouts");
  require(given.fill == 0, "the emulator fills only with zeros");
  require(std::all_of(given.steps + 1, given.steps + given.rank, [](auto x) { return x == 1; }),
          "the emulator lacks elementStrides above 1");
}

const TensorMap& tensor_map_at(const void* map) {
  require(is_aligned(map, 64) && static_cast<const TensorMap*>(map)->mark == TensorMap::encoded,
          "there is no tensor map at {}", map);
  return *static_cast<const TensorMap*>(map);
}

/// Null for a row that lies outside the tensor.
char* box_row(const TensorMap& map, std::span<const int> corner, int row) {
  char* start = map.data;
  for (unsigned axis = 1; axis < map.rank; row /= map.box[axis++]) {
    const std::int64_t index = std::int64_t{corner[axis]} + row % map.box[axis];
    if (index < 0 || index >= map.extents[axis]) return nullptr;
    start += index * map.strides[axis];
  }
  return start;
}

}  // namespace

Result encode_tensor_map(void* map, const TiledArguments& arguments) {
  Result refusal = invalid_argument;
  try {
    check_as_the_driver(map, arguments);
    refusal = not_supported;
    check_emulated(arguments);
  } catch (const Fault& fault) {
    fmt::print(stderr, "emulator: cuTensorMapEncodeTiled: {}\n", fault.what());
    return refusal;
  }
  TensorMap made{};
  made.mark = TensorMap::encoded;
  made.type = arguments.type;
  made.rank = arguments.rank;
  made.swizzle_span = swizzle_span(arguments);
  made.data = static_cast<char*>(arguments.data);
  std::copy_n(arguments.extents, made.rank, made.extents.begin());
  std::copy_n(arguments.strides, made.rank - 1, made.strides.begin() + 1);
  std::copy_n(arguments.box, made.rank, made.box.begin());
  std::memcpy(map, &made, sizeof made);
  return attnjit::vendor::success;
}

/// In shared memory each row of a box takes at least the swizzle's span. A narrower one leaves the
/// rest as it is.
std::vector<Transfer> box_transfers(const void* map, std::span<const int> corner, Address shared) {
  const TensorMap& tensor = tensor_map_at(map);
  require(corner.size() == tensor.rank, "a copy has {} axes, and its tensor map {}", corner.size(),
          tensor.rank);
  require(shared % 128 == 0, "a box's shared address {:#x} is no multiple of 128", shared);
  const std::int64_t element = type_bytes[tensor.type];
  const std::int64_t begin = corner[0] * element;
  require(begin % piece_bytes == 0,
          "a box starts at byte {} of its rows, which is no multiple of 16", begin);
  int rows = 1;
  for (unsigned axis = 1; axis < tensor.rank; ++axis) rows *= tensor.box[axis];
  std::vector<Transfer> transfers;
  for (int row = 0; row < rows; ++row) {
    char* start = box_row(tensor, corner, row);
    for (auto at = begin; at < begin + tensor.box[0] * element; at += piece_bytes) {
      const std::int64_t left = start == nullptr || at < 0 ? 0 : tensor.extents[0] * element - at;
      const int bytes = static_cast<int>(std::clamp<std::int64_t>(left, 0, piece_bytes));
      transfers.push_back(
          {swizzled(shared, tensor.swizzle_span), bytes > 0 ? start + at : nullptr, bytes});
      shared += piece_bytes;
    }
    shared += std::max<std::int64_t>(tensor.swizzle_span - tensor.box[0] * element, 0);
  }
  return transfers;
}

void require_tensor_map(const void* map) { tensor_map_at(map); }

bool holds_fp32(const void* map) { return tensor_map_at(map).type == type_fp32; }

}  // namespace emulated::ptx
