// A thread's loads, stores and atomics. They take effect at once.
#include "emulated/ptx/shared_memory.hpp"
#include "emulated/ptx/step.hpp"

namespace emulated::ptx {
namespace {

/// Of a type such as u32.
unsigned term_bytes(const Step& step) { return std::stoi(step.opcode().back().substr(1)) / 8; }

char* memory_at(const Step& step, int argument, unsigned bytes) {
  if (!step.has("global")) return shared_at(step.get(argument), bytes);
  require(step.get<Word>(argument) % bytes == 0, "global address {:#x} is no multiple of {}",
          step.get<Word>(argument), bytes);
  return step.get<char*>(argument);
}

void load_terms(Step& step) {
  // It may be polling, for a value that another warp has yet to write.
  if (step.has("acquire")) yield();
  const unsigned bytes = term_bytes(step);
  const char* from = memory_at(step, 1, bytes * step.terms(0));
  for (int i = 0; i < step.terms(0); ++i, from += bytes) {
    Word value = 0;
    std::memcpy(&value, from, bytes);
    step.set(0, value, i);
  }
}

void store_terms(Step& step) {
  const unsigned bytes = term_bytes(step);
  char* to = memory_at(step, 0, bytes * step.terms(1));
  for (int i = 0; i < step.terms(1); ++i, to += bytes) {
    const Word value = step.get<Word>(1, i);
    std::memcpy(to, &value, bytes);
  }
}

void add_floats(Step& step) {
  auto* sums = reinterpret_cast<float*>(memory_at(step, 0, sizeof(float) * step.terms(1)));
  for (int i = 0; i < step.terms(1); ++i) sums[i] += step.get<float>(1, i);
}

/// `red` is `atom` without the first argument.
void update_counter(Step& step) {
  const int first = step.has("atom") ? 1 : 0;
  auto& counter = *reinterpret_cast<unsigned*>(memory_at(step, first, sizeof(unsigned)));
  const unsigned before = counter;
  const unsigned value = step.get(first + 1);
  counter = step.has("max") ? std::max(before, value) : before + value;
  if (step.has("atom")) step.set(0, before);
  wake(&counters_changed);
  yield();
}

/// Lanes 8m to 8m + 7 point to the rows of matrix m. Of each matrix, a lane holds two neighbours in
/// row lane / 4, or if transposed in that column.
void store_matrices(Step& step) {
  step.with_warp([&](const Step::Lanes& lanes) {
    const bool transposed = step.has("trans");
    for (int matrix = 0; matrix < step.terms(1); ++matrix) {
      std::array<char*, 8> rows{};
      for (int row = 0; row < 8; ++row)
        rows[row] = shared_at(lanes[8 * matrix + row]->get(0), piece_bytes);
      for (int lane = 0; lane < warp_size; ++lane) {
        const auto pair = lanes[lane]->get<std::array<std::uint16_t, 2>>(1, matrix);
        for (int i = 0; i < 2; ++i) {
          std::size_t row = lane / 4;
          std::size_t column = lane % 4 * 2 + i;
          if (transposed) std::swap(row, column);
          std::memcpy(rows[row] + 2 * column, &pair[i], 2);
        }
      }
    }
  });
}

}  // namespace

std::span<const Form> memory_forms() {
  static constexpr Form forms[]{
      {"ld.@(shared|acquire.gpu.global)?(.v2|.v4).[ubf]@(8|16|32|64)", load_terms},
      {"st.@(shared|global.cs)?(.v2|.v4).[ubf]@(8|16|32|64)", store_terms},
      {"red.relaxed.gpu.global.add?(.v2|.v4).f32", add_floats},
      {"@(atom|red)?(.@(relaxed|acquire|release).gpu).global.@(add|max).u32", update_counter},
      {"stmatrix.sync.aligned.m8n8.x[124]?(.trans).shared.b16", store_matrices},
      {"fence.proxy.async?(.shared::cta)", [](Step&) { fence_async_proxy(); }}};
  return forms;
}

}  // namespace emulated::ptx
