#include "emulated/ptx/program.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "emulated/ptx/scanner.hpp"

namespace emulated::ptx {
namespace {

const Form& form_of(const std::string& opcode) {
  for (const auto forms : {arithmetic_forms(), async_copy_forms(), control_forms(),
                           mbarrier_forms(), memory_forms(), tma_forms(), wgmma_forms()}) {
    for (const Form& form : forms) {
      if (fnmatch(form.pattern, opcode.c_str(), FNM_EXTMATCH) == 0) return form;
    }
  }
  throw Fault(fmt::format(
      "the emulator lacks the instruction {}; give it a Form in tests/emulated/ptx", opcode));
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Program program() {
    Program statements;
    while (!text_.at_end()) {
      if (text_.accept("{") || text_.accept("}")) continue;
      if (text_.accept(".reg")) {
        declare();
      } else {
        statements.push_back(statement());
      }
    }
    return statements;
  }

 private:
  void declare() {
    text_.take_word(".");  // Each holds 64 bits, whatever its type.
    do {
      declared_.push_back(text_.take_word("_"));
    } while (text_.accept(","));
    text_.expect(";");
    require(declared_.size() <= most_registers,
            "the emulator lets an asm statement declare only {} registers", most_registers);
  }

  Statement statement() {
    Statement made;
    if (Scanner ahead = text_; !ahead.take_word("_").empty() && ahead.accept(":")) {
      made.label = text_.take_word("_");
      text_ = ahead;
    }
    if (text_.accept("@")) {
      made.guard_is_negated = text_.accept("!");
      made.guard = term();
    }
    const std::string opcode(text_.take_word("_.:"));
    for (const auto part : std::views::split(opcode, '.'))
      made.opcode.emplace_back(part.begin(), part.end());
    made.run = form_of(opcode).run;
    if (made.opcode[0] == "bra") made.target = text_.take_word("_");
    while (!text_.accept(";")) {
      if (!made.arguments.empty()) text_.expect(",");
      add_terms(made.arguments.emplace_back());
    }
    return made;
  }

  void add_terms(Argument& argument) {  // NOLINT(misc-no-recursion): brackets nest
    const bool bracket = text_.accept("[");
    if (!bracket && !text_.accept("{")) {
      argument.push_back(term());
      return;
    }
    do {
      add_terms(argument);
    } while (text_.accept(","));
    text_.expect(bracket ? "]" : "}");
  }

  Term term() {
    Term made;
    const std::string word(text_.take_word("_%-"));
    if (const auto found = std::ranges::find(declared_, word); found != declared_.end()) {
      made = {Term::Source::declared, static_cast<int>(found - declared_.begin())};
    } else if (word.starts_with('%')) {
      made = {Term::Source::operand, static_cast<int>(number(word, 1))};
    } else if (word != "_") {
      made.constant = number(word);
    }
    if (text_.accept("+")) made.constant += number(std::string(text_.take_word("-")));
    return made;
  }

  static Word number(const std::string& word, int from = 0) {
    char* end = nullptr;
    const Word value = std::strtoull(word.c_str() + from, &end, 0);
    require(!word.empty() && *end == '\0', "the emulator does not know the operand '{}'", word);
    return value;
  }

  Scanner text_;
  std::vector<std::string_view> declared_;
};

}  // namespace

Program parse(std::string_view text) { return Parser(text).program(); }

}  // namespace emulated::ptx
