// The warps that take 8-bit K and V from the raw rings to those that the consumers read. They widen
// them to fp16, or transpose an FP8 V, since an 8-bit wgmma cannot transpose an operand. Rows with
// scales are multiplied by them, and rounded to the dtype of Q.
#pragma once

#include "arch/sm90/rewrite.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Four e2m1, from the low half of `codes`, in fp16 or bf16. Each byte of a number is looked up in
/// a table of eight. The signs are the top bits of the bytes of `signs`.
template <class Wide>
ATTNJIT_INLINE uint2 look_up_e2m1(u32 codes, u32 signs) {
  constexpr bool is_fp16 = is_same<Wide, fp16>;
  const u32 low = is_fp16 ? 0 : pick_bytes(0xc0800000, 0xc0804000, codes);
  const u32 high = (signs & 0x80808080) | (is_fp16 ? pick_bytes(0x3e3c3800, 0x46444240, codes)
                                                   : pick_bytes(0x3f3f3f00, 0x40404040, codes));
  return {pick_bytes(low, high, 0x5140), pick_bytes(low, high, 0x7362)};
}

/// An NVFP4 code times its scale has only six bits, so such a run needs no detour through fp32.
template <class Wide, class Traits>
ATTNJIT_INLINE Words<8> widen_run(const ScaledRun<Traits>& run, int column) {
  if constexpr (!RowCodec<Traits>::has_nibbles) {
    return run.template widened<Wide>(column);
  } else {
    const float scale = RowCodec<Traits>::to_scale(run.scale);
    const u32 scales = pack<Wide>(scale, scale);
    Words<8> wide;
    ATTNJIT_UNROLL
    for (int i = 0; i < 8; i += 2) {
      const u32 eight = run.low.at[i / 4];
      const u32 signs = pick_bytes(eight << 4, eight, i % 4 == 0 ? 0x5140 : 0x7362);
      const uint2 four = look_up_e2m1<Wide>(eight >> i % 4 * 8 & 0x7777, signs);
      wide.at[i] = multiply_pairs<Wide>(four.x, scales);
      wide.at[i + 1] = multiply_pairs<Wide>(four.y, scales);
    }
    return wide;
  }
}

/// As widen_tile(), in which a lane has one run of every 64 columns. Each run is loaded while the
/// one before it is widened. Unrolled over the rows, the code for K and V would take 28 KB or more
/// of the instruction cache.
template <class Traits, int Warps, class Raw, class Scales, class Wide, int Rows, int Columns>
ATTNJIT_INLINE void widen_scaled_tile(const Raw& from, const Scales& scales,
                                      SharedTile<Wide, Rows, Columns>& to, int warp) {
  using Codec = RowCodec<Traits>;
  static_assert(Rows % (8 * Warps) == 0);
  constexpr int chunks = SharedTile<Wide, Rows, Columns>::chunks;
  const int row = warp * 8 + lane_index() % 8;
  const u32 own = lane_index() / 8U * RowFormat::run;
  const u32 source = from.address(row, Codec::has_nibbles ? own / 2 : own);
  const u32 target = to.piece(row, lane_index() / 8 * 2);
  const auto words = [](const uint4& x) { return Words<4>{{x.x, x.y, x.z, x.w}}; };
  // Addresses move down first and across after, so that only one of each is kept in a register.
  const auto load = [&](int top, int first) {
    constexpr RowFormat format = row_format<Traits>();
    const int offset = format.offset(first);
    if (format.is_float(first)) {
      return ScaledRun<Traits>{words(load_piece(from.address(top + row, offset + 2 * own))),
                               words(load_piece(from.address(top + row, offset + 2 * own + 16)))};
    }
    const u32 codes =
        from.stepped(from.stepped(source, 0, top, 0), offset / 128, 0, offset / 16 % 8);
    const u32 scale = Codec::read_scale(scales.words[top + row], first + own);
    if constexpr (!Codec::has_nibbles)
      return ScaledRun<Traits>{words(load_piece(codes)), {}, scale};
    const uint2 nibbles = load_half_piece(codes);
    return ScaledRun<Traits>{{{nibbles.x, nibbles.y}}, {}, scale};
  };
  ScaledRun<Traits> next = load(0, 0);
  ATTNJIT_NO_UNROLL
  for (int top = 0; top < Rows; top += 8 * Warps) {
    ATTNJIT_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const ScaledRun<Traits> run = next;
      if (chunk + 1 < chunks) {
        next = load(top, (chunk + 1) * 64);
      } else if (top + 8 * Warps < Rows) {
        next = load(top + 8 * Warps, 0);
      }
      const Words<8> wide = widen_run<Wide>(run, chunk * 64);
      ATTNJIT_UNROLL
      for (int j = 0; j < 8; j += 4) {
        store_piece(to.stepped(to.stepped(target, 0, top, 0), chunk, 0, j / 4),
                    {wide.at[j], wide.at[j + 1], wide.at[j + 2], wide.at[j + 3]});
      }
    }
  }
  fence_async_proxy();
}

/// Calls convert(raw slot, slot) for each block of each tile.
template <class Traits, class RawRing, class Ring, class Convert>
ATTNJIT_INLINE void convert_blocks(Storage<Traits>& storage, RawRing& raw, Ring& ring,
                                   Convert convert) {
  ATTNJIT_NO_UNROLL
  for (auto tiles = storage.tiles(); !uniform(tiles.wait().is_end()); tiles.pop()) {
    ATTNJIT_NO_UNROLL
    for (int steps = uniform(step_count<Traits>(tiles.front())); steps > 0; --steps) {
      ring.push([&](auto& slot, Barrier& ready) {
        convert(raw.wait(), slot);
        sync_warp();
        if (lane_index() == 0) ready.arrive();
      });
      raw.pop();
    }
  }
}

template <class Traits>
ATTNJIT_INLINE void convert(int warp, Storage<Traits>& storage) {
  constexpr int warps = Storage<Traits>::sharing_warps;
  constexpr int registers =
      Traits::converter_warpgroup ? Traits::converter_registers : Traits::producer_registers;
  constexpr int ahead = registers < 56 ? 2 : 4;
  if constexpr (Traits::converts_keys) {
    if (warp < warps) {
      auto raw = storage.loaded_k();
      auto ring = storage.k();
      return convert_blocks(storage, raw, ring, [&](auto& from, auto& to) {
        if (Traits::sparse && warp == 0 && lane_index() == 0)
          storage.k_steps[ring.stage()] = storage.raw_k_steps[raw.stage()];
        if constexpr (Traits::scaled_rows) {
          widen_scaled_tile<Traits, warps>(from, storage.k_scales.all[raw.stage()], to, warp);
        } else {
          widen_tile<warps, ahead>(from, to, warp);
        }
      });
    }
  }
  if constexpr (Traits::converts_values) {
    auto raw = storage.loaded_v();
    auto ring = storage.v();
    convert_blocks(storage, raw, ring, [&](auto& from, auto& to) {
      if constexpr (is_quantised<typename Traits::PvOperand>) {
        transpose_tile<warps, ahead>(from, to, warp);
      } else if constexpr (Traits::scaled_rows) {
        widen_scaled_tile<Traits, warps>(from, storage.v_scales.all[raw.stage()], to, warp % warps);
      } else {
        widen_tile<warps, ahead>(from, to, warp % warps);
      }
    });
  }
}

}  // namespace attnjit::device::hopper
