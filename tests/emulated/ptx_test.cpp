// What the emulator has of Hopper beyond what the kernels use, and what it refuses. The kernels
// here are plain functions.
#include <array>
#include <cstring>
#include <numeric>

#include "emulated/device/arch/nvidia/conversions.hpp"
#include "emulated/machine.hpp"
#include "emulated/ptx/inline_asm.hpp"
#include "emulated/ptx/tensor_map.hpp"
#include "emulated/threads.hpp"
#include "support/catch.hpp"

namespace emulated::ptx {
namespace {

using attnjit::vendor::success;

constexpr unsigned barrier_address = 16 << 10;

void run_block(int threads, const std::function<void()>& body) {
  const auto call = [](const void* given) { (*static_cast<decltype(&body)>(given))(); };
  run({call, 0, threads, 32}, {1, threads, barrier_address + 1024, 1024}, &body);
}

std::string fault_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

bool says(const std::string& text, const char* words) {
  return text.find(words) != std::string::npos;
}

/// Ten rows of 36 floats, which count from 1. A box has eight rows.
struct MappedTensor {
  alignas(64) std::array<char, 128> map{};
  alignas(16) std::array<float, 360> values{};
  std::array<std::uint64_t, 2> extents{36, 10};
  std::uint64_t stride = 36 * sizeof(float);
  std::array<std::uint32_t, 2> box{32, 8};
  std::array<std::uint32_t, 2> steps{1, 1};
  TiledArguments arguments{
      7, 2, values.data(), extents.data(), &stride, box.data(), steps.data(), 0, 3, 0, 0};

  MappedTensor() { std::iota(values.begin(), values.end(), 1); }

  Result encode() { return encode_tensor_map(map.data(), arguments); }

  void load(int column, int row) const {
    execute("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;",
            {barrier_address, box[0] * box[1] * 4});
    execute(
        "{ .reg .pred done;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [0], [%0, {%1, %2}], [%3]; mbarrier.try_wait.parity.shared.b64 done, [%3], 0; }",
        {map.data(), column, row, barrier_address});
  }
};

/// The place of piece `index` among the eight of a 128-byte row of shared memory, as the PTX ISA
/// draws each mode.
int swizzled_piece(int mode, int row, int index) { return index ^ row % (1 << mode); }

}  // namespace

TEST_CASE_METHOD(MappedTensor, "a tensor map is refused where the driver would refuse it") {
  const int broken = GENERATE(range(0, 14));
  CAPTURE(broken);
  REQUIRE(encode() == success);
  const std::array<std::function<void()>, 14> breaks{
      [&] { arguments.type = 16; },
      [&] { arguments.rank = 0; },
      [&] { arguments.data = &values[1]; },
      [&] { extents[1] = 0; },
      [&] { extents[1] = (Word{1} << 32) + 1; },
      [&] { stride = 148; },
      [&] { stride = Word{1} << 40; },
      [&] { box[1] = 257; },
      [&] { box[0] = 30; },
      [&] { box[0] = 36; },
      [&] { steps[1] = 9; },
      [&] { arguments.interleave = 1; },
      [&] { arguments.promotion = 4; },
      [&] { arguments.type = 2, arguments.fill = 1; }};
  breaks.at(broken)();
  CHECK(encode() == invalid_argument);
}

TEST_CASE_METHOD(MappedTensor, "a box is loaded in each swizzle, with zeros outside its tensor") {
  const int mode = GENERATE(0, 1, 2, 3);
  const int first_column = GENERATE(-4, 32);
  const int first_row = GENERATE(-2, 5);
  const int columns = mode == 0 ? 12 : 4 << mode;
  arguments.swizzle = mode;
  box[0] = columns;
  REQUIRE(encode() == success);
  std::array<float, 256> landed{};
  run_block(1, [&] {
    load(first_column, first_row);
    std::memcpy(landed.data(), shared_memory(), sizeof landed);
  });
  for (int i = 0; i < 8 * columns; ++i) {
    const int row = first_row + i / columns;
    const int column = first_column + i % columns;
    const bool inside = row >= 0 && row < 10 && column >= 0 && column < 36;
    const int place = i / 32 * 32 + swizzled_piece(mode, i / 32, i % 32 / 4) * 4 + i % 4;
    REQUIRE(landed[place] == (inside ? values[row * 36 + column] : 0));
  }
}

TEST_CASE_METHOD(MappedTensor,
                 "a box that is narrower than its swizzle leaves the rest of each row") {
  box[0] = 12;
  REQUIRE(encode() == success);
  std::array<float, 256> landed{};
  run_block(1, [&] {
    std::memset(shared_memory(), 0, sizeof landed);
    execute("fence.proxy.async;");
    load(0, 0);
    std::memcpy(landed.data(), shared_memory(), sizeof landed);
  });
  for (int i = 0; i < 256; ++i) {
    const int place = i / 32 * 32 + swizzled_piece(3, i / 32, i % 32 / 4) * 4 + i % 4;
    REQUIRE(landed[place] == (i % 32 < 12 ? values[i / 32 * 36 + i % 32] : 0));
  }
}

TEST_CASE_METHOD(MappedTensor, "a box is stored or added, but only within its tensor") {
  const bool adds = GENERATE(false, true);
  REQUIRE(encode() == success);
  auto expected = values;
  for (int row = 8; row < 10; ++row) {
    for (int column = 32; column < 36; ++column) {
      float& value = expected[row * 36 + column];
      value = (adds ? value : 0) + values[(row - 8) * 36 + column - 32];
    }
  }
  run_block(1, [&] {
    load(0, 0);
    execute(
        adds
            ? "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {32, 8}], [0];"
            : "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {32, 8}], [0];",
        {map.data()});
    execute("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
  });
  CHECK(values == expected);
}

TEST_CASE("a CTA may not end while TMA reads its shared memory") {
  alignas(16) std::array<float, 4> sums{};
  const auto store = [&] {
    execute("cp.async.bulk.global.shared::cta.bulk_group [%0], [0], 16;", {sums.data()});
  };
  CHECK(says(fault_of([&] { run_block(1, store); }), "ends while a copy uses its shared memory"));
}

TEST_CASE("wgmma reads each swizzle, with its operand transposed or not") {
  const int mode = GENERATE(0, 1, 2, 3);
  const int transposed = GENERATE(0, 1);
  CAPTURE(mode, transposed);
  // A is 64 x 16. Its blocks of eight rows of `span` elements lie 1024 bytes apart along the terms,
  // and 2048 along the lines. B picks term 2n + 1 for column n.
  const int span = 8 << mode;
  const auto place_in_a = [&](int line, int term) {
    const int at = transposed != 0
                       ? line / span * 2048 + term / 8 * 1024 + 2 * (term % 8 * span + line % span)
                       : line / 8 * 2048 + term / span * 1024 + 2 * (line % 8 * span + term % span);
    return at / 128 * 128 + swizzled_piece(mode, at / 128, at % 128 / 16) * 16 + at % 16;
  };
  const bool leads_along_lines = transposed != 0 && mode != 0;
  const Word a = Word{(4U - mode) % 4} << 62 | Word{leads_along_lines ? 64U : 128U} << 32 |
                 (leads_along_lines ? 128 : 64) << 16;
  const Word b = barrier_address / 16 | 8 << 16;
  std::array<std::array<float, 4>, 128> sums{};
  run_block(128, [&] {
    const auto put = [](unsigned address, int value) {
      const auto half = attnjit::device::narrow<attnjit::device::fp16>(static_cast<float>(value));
      execute("st.shared.u16 [%0], %1;", {address, half});
    };
    const int thread = thread_index();
    for (int i = thread; i < 64 * 16; i += 128) put(place_in_a(i / 16, i % 16), i);
    put(barrier_address + 2 * thread,
        thread / 64 * 8 + thread % 8 == thread / 8 % 8 * 2 + 1 ? 1 : 0);
    auto& d = sums[thread];
    execute(
        "fence.proxy.async; bar.sync 1, 128; wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 0, -1, 1, %6, "
        "0;"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        {d[0], d[1], d[2], d[3], a, b, transposed});
  });
  for (int thread = 0; thread < 128; ++thread) {
    for (int i = 0; i < 4; ++i) {
      const int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 * 8;
      const int column = thread % 4 * 2 + i % 2;
      REQUIRE(sums[thread][i] == static_cast<float>(-(16 * row + 2 * column + 1)));
    }
  }
}

TEST_CASE("an asm statement becomes a call on the same lines") {
  CHECK(replace_asm("f(\"asm\"); plasma(); asm volatile(\"mov.b32 %0,\"\n\" %1;\" : \"=r\"(x) : "
                    "\"r\"(a::f(y)) : \"memory\"); g();") ==
        "f(\"asm\"); plasma(); ::emulated::ptx::execute(\"mov.b32 %0, %1;\", {(x), (a::f(y))})\n; "
        "g();");
}

TEST_CASE("an unknown modifier or operand is refused by name") {
  CHECK(says(
      fault_of([] { replace_asm(R"(asm("mbarrier.arrive.noComplete.shared.b64 _, [0], 1;");)"); }),
      "lacks the instruction mbarrier.arrive.noComplete"));
  CHECK(says(fault_of([] { replace_asm(R"(asm("mov.b32 %0, %%clock;" : "=r"(x));)"); }),
             "'%%clock'"));
}

}  // namespace emulated::ptx
