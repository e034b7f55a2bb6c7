// What the stand-ins for both vendors' drivers share.
#pragma once

#include <elf.h>

#include <algorithm>
#include <string_view>

#include "backend/vendor.hpp"

namespace stand_in {

/// The driver is given only the start of a binary. Empty unless it is 64-bit ELF.
inline std::string_view elf_at(const void* image) {
  const auto& elf = *static_cast<const Elf64_Ehdr*>(image);
  if (elf.e_ident[EI_CLASS] != ELFCLASS64) return {};
  return {static_cast<const char*>(image),
          std::max(elf.e_phoff + std::size_t{elf.e_phnum} * elf.e_phentsize,
                   elf.e_shoff + std::size_t{elf.e_shnum} * elf.e_shentsize)};
}

template <class T, class Value>
attnjit::vendor::Result give(T* destination, Value value) {
  *destination = value;  // NOLINT(bugprone-multi-level-implicit-pointer-conversion): a handle
  return attnjit::vendor::success;
}

}  // namespace stand_in
