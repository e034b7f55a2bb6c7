// Integer types and the function marker that let one header serve both host and device.
#pragma once

#if defined(__HIP_DEVICE_COMPILE__) && !defined(__launch_bounds__)
// HIPRTC is four times as fast without the header that defines these.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, waves) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)))
// NOLINTEND(bugprone-reserved-identifier)
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
// A call that is not inlined would move register arrays to memory.
#define ATTNJIT_INLINE __device__ __forceinline__
#define ATTNJIT_UNROLL _Pragma("unroll")
#define ATTNJIT_NO_UNROLL _Pragma("unroll 1")
#define ATTNJIT_PRAGMA(text) _Pragma(#text)
#define ATTNJIT_UNROLL_BY(count) ATTNJIT_PRAGMA(unroll count)
#else
#define ATTNJIT_INLINE inline
#define ATTNJIT_UNROLL
#define ATTNJIT_NO_UNROLL
#define ATTNJIT_UNROLL_BY(count)
#endif

namespace attnjit::device {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
/// std::conditional_t, since the templates include no standard header.
template <bool First, class A, class B>
using Choose = typename Choice<First, A, B>::Type;

/// Registers that move to and from memory together.
template <int Count>
struct alignas(Count < 4 ? 4 * Count : 16) Words {
  u32 at[Count];
};

template <int Count>
struct alignas(4 * Count) Floats {
  float at[Count];
};

}  // namespace attnjit::device
