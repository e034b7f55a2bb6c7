// NumPy's .npy files, in float16, float32 and float64.
#pragma once

#include <filesystem>

#include "harness/array.hpp"

namespace attnjit::harness {

/// Takes either byte order and either axis order. float64 is rounded to fp32.
Array read_npy(const std::filesystem::path& path);
Array parse_npy(std::string_view bytes, std::string_view name);

/// bf16, which NumPy lacks, is written as float32.
void write_npy(const std::filesystem::path& path, const Array& array);

}  // namespace attnjit::harness
