// The PTX of one asm statement.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "emulated/threads.hpp"

namespace emulated::ptx {

class Step;

/// That a statement may declare.
inline constexpr int most_registers = 8;

/// A register plus a constant. An immediate has no register, and nor has the sink `_`.
struct Term {
  enum class Source : std::uint8_t { none, operand, declared };

  Source source = Source::none;
  int index = 0;
  Word constant = 0;
};

/// All the terms between its brackets and braces, so `[%1, {%3, %4}]` has three.
using Argument = std::vector<Term>;

/// The opcodes that one function carries out. The pattern is the shell's, in which `?(a|b)` is
/// optional and `@(a|b)` is a choice. It names every modifier, so none is silently ignored.
struct Form {
  const char* pattern;
  void (*run)(Step& step);
};

// Each comes from the file of its name.
std::span<const Form> arithmetic_forms();
std::span<const Form> async_copy_forms();
std::span<const Form> control_forms();
std::span<const Form> mbarrier_forms();
std::span<const Form> memory_forms();
std::span<const Form> tma_forms();
std::span<const Form> wgmma_forms();

struct Statement {
  std::string label;
  std::optional<Term> guard;
  bool guard_is_negated = false;
  std::vector<std::string> opcode;  ///< Its parts between the dots.
  void (*run)(Step& step) = nullptr;
  std::vector<Argument> arguments;
  std::string target;  ///< The label that a branch goes to.
};

using Program = std::vector<Statement>;

/// Throws a Fault that names any instruction which no form takes.
Program parse(std::string_view text);

}  // namespace emulated::ptx
