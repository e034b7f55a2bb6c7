// Serves random requests through one attention layer, with continuous batching and no compiler.
//
//   attnjit warm deploy.json
//   example_server deploy.json [REQUESTS [LONGEST_PROMPT]]
#include <iostream>
#include <random>
#include <span>

#include "attention_layer.hpp"
#include "checker.hpp"

namespace server {
namespace {

/// Rounding to bf16 alone gives about a quarter of this.
constexpr double tolerance = 0.015;

/// Most prompts are short, and one has the whole length.
Batcher random_requests(int count, int longest_prompt, std::mt19937& random) {
  std::uniform_int_distribution short_prompt(1, std::max(longest_prompt / 16, 1));
  std::uniform_int_distribution generated(1, 2 * count);
  Batcher batcher;
  for (int id = 0; id < count; ++id) {
    const int prompt = id == count / 4 ? longest_prompt : short_prompt(random);
    batcher.submit({id, prompt, prompt + generated(random)});
  }
  return batcher;
}

/// These stand for the rest of the model.
std::vector<Token> random_tokens(int count, std::mt19937& random) {
  std::normal_distribution<double> normal;
  const auto fill = [&](auto& rows) {
    for (auto& row : rows)
      std::ranges::generate(row, [&] { return Bf16::nearest(normal(random)); });
  };
  std::vector<Token> tokens(count);
  for (Token& token : tokens) {
    fill(token.q);
    fill(token.k);
    fill(token.v);
  }
  return tokens;
}

bool serve(const char* deployment, int requests, int longest_prompt) {
  use_gpu(0);
  const auto runtime = attnjit::Runtime::from_config(deployment);
  runtime.prepare();  // Loads every kernel now, so that no request waits for one.
  const AttentionLayer layer(runtime);

  std::mt19937 random(1);
  Batcher batcher = random_requests(requests, longest_prompt, random);
  Checker checker;
  int decode_steps = 0;
  int mixed_steps = 0;
  while (!batcher.is_idle()) {
    const Step step = batcher.next_step();
    const std::vector<Token> tokens = random_tokens(step.tokens(), random);
    checker.check(step, tokens, layer.run(step, tokens));
    ++(step.most_tokens == 1 ? decode_steps : mixed_steps);
  }
  std::cout << "decode steps: " << decode_steps << "\nmixed steps: " << mixed_steps
            << "\ncompiles: " << runtime.stats().compiles
            << "\nworst relative error: " << checker.worst_error() << '\n';
  return checker.worst_error() < tolerance;
}

}  // namespace
}  // namespace server

int main(int argc, char** argv) try {
  const std::span arguments(argv, argc);
  if (argc < 2 || argc > 4)
    throw std::invalid_argument("usage: example_server DEPLOYMENT [REQUESTS [LONGEST_PROMPT]]");
  const auto count = [&](int index, int usual) {
    const int number = index < argc ? std::stoi(arguments[index]) : usual;
    if (number < 1 || number > server::max_length)
      throw std::invalid_argument("pass counts from 1 to " + std::to_string(server::max_length));
    return number;
  };
  return server::serve(arguments[1], count(2, 24), count(3, 9000)) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
