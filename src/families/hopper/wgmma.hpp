// Writes the wrappers of wgmma instructions. A wgmma names each of its registers, so it cannot be a
// C++ template.
#pragma once

#include <string>

#include "spec/dtype.hpp"

namespace attnjit::hopper {

/// D = A B, where D has 64 rows.
struct Wgmma {
  DType a, b;
  int columns;
  int widest;  ///< The most columns that one instruction may take.
  bool a_in_registers;
  bool b_transposed = false;
  bool a_transposed = false;
  bool restarts = false;  ///< A flag tells at run time whether D is added to. There is no `assign`.
};

/// A struct whose functions `assign` and `add` start the product.
std::string wgmma_struct(std::string_view name, const Wgmma& wgmma);

}  // namespace attnjit::hopper
