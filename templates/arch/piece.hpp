// Neighbouring elements of a row, in a format that is known only at run time.
#pragma once

#include "abi/tensor.hpp"
#include "arch/nvidia.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// A piece of more than one element is contiguous and aligned to 16 bytes.
template <int Width>
struct Piece {
  float values[Width];

  /// `offset` counts elements.
  ATTNJIT_INLINE static Piece load(const void* data, Format format, i64 offset) {
    if (format == Format::bf16) return load_as<bf16>(data, offset);
    return format == Format::fp16 ? load_as<fp16>(data, offset) : load_as<fp32>(data, offset);
  }

  ATTNJIT_INLINE void store(void* data, Format format, i64 offset) const {
    if (format == Format::bf16) return store_as<bf16>(data, offset);
    return format == Format::fp16 ? store_as<fp16>(data, offset) : store_as<fp32>(data, offset);
  }

 private:
  template <class Element>
  struct alignas(Width == 1 ? sizeof(Element) : 16) Stored {
    Element elements[Width];
  };

  template <class Element>
  ATTNJIT_INLINE static Piece load_as(const void* data, i64 offset) {
    const auto stored =
        *reinterpret_cast<const Stored<Element>*>(static_cast<const Element*>(data) + offset);
    Piece piece;
    ATTNJIT_UNROLL
    for (int i = 0; i < Width; ++i) piece.values[i] = widen(stored.elements[i]);
    return piece;
  }

  template <class Element>
  ATTNJIT_INLINE void store_as(void* data, i64 offset) const {
    Stored<Element> stored;
    ATTNJIT_UNROLL
    for (int i = 0; i < Width; ++i) stored.elements[i] = narrow<Element>(values[i]);
    *reinterpret_cast<Stored<Element>*>(static_cast<Element*>(data) + offset) = stored;
  }
};

}  // namespace attnjit::device
