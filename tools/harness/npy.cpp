#include "harness/npy.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>

#include <fmt/ranges.h>

#include "spec/spec.hpp"
#include "support/file.hpp"

namespace attnjit::harness {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct Header {
  DType dtype = DType::fp32;
  int item_bytes = 0;
  bool big_endian = false;
  bool column_major = false;
  Shape shape;
};

class Reader {
 public:
  Reader(std::string_view bytes, std::string_view name) : name_(name), rest_(bytes) {}

  Array read() {
    const Header header = parse_header(take_header());
    double bytes = header.item_bytes;
    for (const std::int64_t extent : header.shape) bytes *= static_cast<double>(extent);
    if (bytes != static_cast<double>(rest_.size())) {
      reject(fmt::format("{} bytes of data where its shape needs {:.0f}", rest_.size(), bytes));
    }
    Array array = Array::filled(header.dtype, header.shape, 0);
    for (std::int64_t i = 0; i < std::ssize(array.values); ++i) {
      array.values[i] = item(header, header.column_major ? column_major_index(header.shape, i) : i);
    }
    return array;
  }

 private:
  [[noreturn]] void reject(std::string_view what) const {
    refuse(name_, what, "use numpy.save on floats, int32, int64, uint8 or bool");
  }

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) reject("cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::string take_header() {
    if (!rest_.starts_with(magic)) reject("not a .npy file");
    const bool first_version = take(magic.size() + 2)[magic.size()] == 1;
    const std::string_view length_bytes = take(first_version ? 2 : 4);
    std::uint32_t length = 0;
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    std::string header(take(length));
    std::erase_if(header,
                  [](char letter) { return letter == ' ' || letter == '\'' || letter == '"'; });
    return header;
  }

  /// The text from `key` up to one of `ends`, in a header without spaces and quotes.
  std::string value_of(const std::string& header, std::string_view key,
                       std::string_view ends) const {
    const std::size_t found = header.find(key);
    if (found == std::string::npos) reject("damaged in its header");
    const std::size_t start = found + key.size();
    return header.substr(start, header.find_first_of(ends, start) - start);
  }

  Header parse_header(const std::string& text) const {
    const std::string type = value_of(text, "descr:", ",}");
    constexpr auto known = make_names<DType>({{"f2", DType::fp16},
                                              {"f4", DType::fp32},
                                              {"f8", DType::fp32},
                                              {"i4", DType::int32},
                                              {"i8", DType::int64},
                                              {"u1", DType::uint8},
                                              {"b1", DType::boolean}});
    const std::optional<DType> dtype = known.find(type.substr(type.empty() ? 0 : 1));
    if (!dtype) reject(fmt::format("of type {}", type.substr(0, 20)));
    Header header{*dtype,
                  type[2] - '0',
                  type[0] == '>',
                  value_of(text, "fortran_order:", ",}") == "True",
                  {}};

    std::string extents = value_of(text, "shape:(", ")");
    std::ranges::replace(extents, ',', ' ');
    std::istringstream numbers(extents);
    for (std::int64_t extent = 0; numbers >> extent;) {
      if (extent < 0 || extent > 1 << 30 || header.shape.size() == ATTNJIT_MAX_RANK)
        reject("of too large a shape");
      header.shape.push_back(extent);
    }
    return header;
  }

  static std::int64_t column_major_index(const Shape& shape, std::int64_t row_major) {
    std::int64_t index = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; row_major /= shape[axis]) {
      index = index * shape[axis] + row_major % shape[axis];
    }
    return index;
  }

  float item(const Header& header, std::int64_t index) const {
    std::array<char, sizeof(double)> bytes{};
    std::copy_n(&rest_[index * header.item_bytes], header.item_bytes, bytes.begin());
    if (header.big_endian) std::ranges::reverse(std::span(bytes).first(header.item_bytes));
    if (is_float(header.dtype) && header.item_bytes == sizeof(double))
      return round_to(DType::fp32, std::bit_cast<double>(bytes));
    const float value = load(header.dtype, bytes.data());
    if (!is_float(header.dtype) && std::abs(value) >= 0x1p24F)
      refuse(name_, "holding integers of 2^24 or more", "keep them below that");
    return value;
  }

  std::string_view name_;
  std::string_view rest_;
};

}  // namespace

Array parse_npy(std::string_view bytes, std::string_view name) {
  return Reader(bytes, name).read();
}

Array read_npy(const std::filesystem::path& path) {
  try {
    return parse_npy(read_file(path, std::size_t{1} << 36), path.native());
  } catch (const Error& error) {
    refuse(error.field(), error.value(), error.remedy());
  }
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  const DType dtype = array.dtype == DType::fp16 ? DType::fp16 : DType::fp32;
  const int item_bytes = element_bytes(dtype);
  std::string header = fmt::format("{{'descr': '<f{}', 'fortran_order': False, 'shape': ({},)}}",
                                   item_bytes, fmt::join(array.shape, ", "));
  // The data starts at a multiple of 64 bytes.
  header.append(63 - (magic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  std::string file(magic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file += header;
  const std::size_t start = file.size();
  file.resize(start + array.values.size() * item_bytes);
  for (std::size_t i = 0; i < array.values.size(); ++i)
    store(dtype, array.values[i], &file[start + i * item_bytes]);
  publish_file(path, file);
}

}  // namespace attnjit::harness
