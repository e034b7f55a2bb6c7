// The built-in functions of AMD's compiler, on which templates/arch/amd runs unchanged. The
// layouts are those of the ISA manuals.
#pragma once

#include "lanes.hpp"
#include "matrices.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the compiler's names
#define __bf16 short
#define __hip_atomic_fetch_add(sum, value, ...) ((*(sum) += (value)) - (value))
#define __hip_atomic_fetch_max(word, value, ...) (*(word) = *(word) < (value) ? (value) : *(word))

// With this, the templates' declaration of an array becomes one of a function that returns it.
#define attnjit_shared_memory (*emulated_shared_memory())

inline unsigned __builtin_amdgcn_workitem_id_x() { return emulated::thread_index(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return emulated::block_index(); }
inline unsigned __builtin_amdgcn_workgroup_size_x() { return emulated::thread_count(); }
inline unsigned __builtin_amdgcn_grid_size_x() {
  return emulated::block_count() * __builtin_amdgcn_workgroup_size_x();
}

inline emulated::Word __builtin_amdgcn_s_memrealtime() { return emulated::ticks(); }
inline emulated::Word __builtin_amdgcn_s_sendmsg_rtnl(int /*message*/) { return emulated::ticks(); }
/// Bits 10 to 12 help to name the CU on every target.
inline unsigned __builtin_amdgcn_s_getreg(int /*field*/) {
  return emulated::multiprocessor() << 10;
}

inline void __builtin_amdgcn_fence(int /*order*/, const char* /*scope*/) {}
inline void __builtin_amdgcn_s_barrier() { emulated::sync_block(); }
inline void __builtin_amdgcn_wave_barrier() { emulated::gather(0); }
inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return emulated::shuffle(value, address / 4);
}
inline int __builtin_amdgcn_readfirstlane(int value) { return emulated::shuffle(value, 0); }
#ifdef __GFX9__
inline emulated::Word __builtin_amdgcn_ballot_w64(bool vote) { return emulated::ballot(vote); }
#else
inline unsigned __builtin_amdgcn_ballot_w32(bool vote) { return emulated::ballot(vote); }
#endif

/// These two take a subnormal for zero.
inline float __builtin_amdgcn_exp2f(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float __builtin_amdgcn_logf(float x) {
  return __builtin_log2f(x < 0x1p-126F && x > 0 ? 0 : x);
}
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
#define __ocml_tanh_f32 tanhf

/// Each byte of `choice` picks one of eight, of which `low` has the first four.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned choice) {
  const emulated::Word both = emulated::Word{high} << 32 | low;
  unsigned picked = 0;
  for (int bit = 0; bit < 32; bit += 8) picked |= (both >> 8 * (choice >> bit & 7) & 0xff) << bit;
  return picked;
}

/// The templates give it only what fp16 holds exactly.
inline unsigned __builtin_amdgcn_cvt_pkrtz(float low, float high) {
  const _Float16 pair[]{static_cast<_Float16>(low), static_cast<_Float16>(high)};
  return __builtin_bit_cast(unsigned, pair);
}

/// Within 16 lanes, element n of lane l is element l % 4 of what lane 4 n + l / 4 reads.
inline emulated::Word __builtin_amdgcn_ds_read_tr16_b64_v4i16(const auto* address) {
  const emulated::Word* read = emulated::gather(__builtin_bit_cast(emulated::Word, *address));
  const int lane = emulated::lane_index();
  emulated::Word column = 0;
  for (int n = 0; n < 4; ++n)
    column |= (read[lane / 16 * 16 + 4 * n + lane % 16 / 4] >> lane % 4 * 16 & 0xffff) << 16 * n;
  return column;
}

// The templates give it only two floats, for v_cvt_pk_bf16_f32.
#define __builtin_convertvector(pair, Type) \
  Type { emulated::nearest_bf16((pair)[0]), emulated::nearest_bf16((pair)[1]) }

namespace emulated {

/// Ties go to the even one, and a NaN becomes quiet.
inline short nearest_bf16(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  const unsigned kept = bits >> 16;
  if (__builtin_isnan(x) != 0) return static_cast<short>(kept | 0x40);
  return static_cast<short>(kept + ((bits & 0xffff) + kept % 2 > 0x8000 ? 1 : 0));
}

#ifdef __gfx942__
inline constexpr Number fp8 = Number::e4m3_fnuz;
inline constexpr Number bf8 = Number::e5m2_fnuz;
#else
inline constexpr Number fp8 = Number::e4m3;
inline constexpr Number bf8 = Number::e5m2;
#endif

#ifdef __gfx90a__
inline constexpr Number f16 = Number::flushed_fp16;
#else
inline constexpr Number f16 = Number::fp16;
#endif

/// Of 16 x 16, where a lane has `Count` elements of each operand.
template <int Count>
Place operand_place(int lane, int i) {
#ifdef __GFX11__
  return {lane % 16, i};
#elif defined(__GFX12__)
  return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4};
#else
  return {lane % 16, lane / 16 * Count + i};
#endif
}

inline Place sum_place(int lane, int i) {
#ifdef __GFX11__
  return {2 * i + lane / 16, lane % 16};
#else
  return {256 / warp_lanes * (lane / 16) + i, lane % 16};
#endif
}

template <int Count>
inline constexpr MatrixLayout operand_layout{Count, operand_place<Count>};
inline constexpr MatrixLayout sum_layout{256 / warp_lanes, sum_place};

template <int Depth, Number Kind, class Operand, class Sums>
Sums product(Operand a, Operand b, Sums sums, int /*broadcast*/ = 0, int /*of*/ = 0,
             int /*lanes*/ = 0) {
  constexpr int count = sizeof(Operand) / (Kind < Number::int8 ? 2 : 1);
  static constexpr Instruction instruction{warp_lanes, Depth, operand_layout<count>,
                                           operand_layout<count>, sum_layout};
  multiply(instruction, Kind, &a, &b, &sums);
  return sums;
}

}  // namespace emulated

inline float __builtin_amdgcn_cvt_f32_fp8(int word, int byte) {
  return value_of(emulated::fp8, word >> 8 * byte & 0xff);
}
inline float __builtin_amdgcn_cvt_f32_bf8(int word, int byte) {
  return value_of(emulated::bf8, word >> 8 * byte & 0xff);
}

#define __builtin_amdgcn_mfma_f32_16x16x16f16 emulated::product<16, emulated::f16>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k emulated::product<16, emulated::Number::bf16>
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 emulated::product<32, emulated::f16>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 emulated::product<32, emulated::Number::bf16>
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 emulated::product<32, emulated::Number::int8>
#define __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8 emulated::product<32, emulated::fp8>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8 emulated::product<32, emulated::bf8>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 emulated::product<16, emulated::f16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 emulated::product<16, emulated::Number::bf16>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 emulated::product<16, emulated::f16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 \
  emulated::product<16, emulated::Number::bf16>
#define __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12 emulated::product<16, emulated::fp8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12 emulated::product<16, emulated::bf8>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(a_signed, a, b_signed, b, sums, clamp) \
  (((a_signed) && (b_signed) ? void() : __builtin_trap()),                                      \
   emulated::product<16, emulated::Number::int8>(a, b, sums))
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
