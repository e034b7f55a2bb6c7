// One process of an inference engine, on the shared library and the stand-in driver.
// Its argument is a job in JSON, and it prints a report in JSON.
#include <iostream>

#include <attnjit/attnjit.hpp>
#include <nlohmann/json.hpp>

#include "stand_ins/driver.hpp"

namespace {

using namespace attnjit;
using nlohmann::json;

constexpr std::size_t slot_bytes = std::size_t{1} << 38;  // Of address space, for each tensor.

struct Step {
  std::int64_t batch;
  std::int64_t q_len;
  std::int64_t kv_len;
};

class Layer {
 public:
  Layer(json layer, const char* memory) : layer_(std::move(layer)), memory_(memory) {}

  ForwardArgs args(const Step& step) const {
    const std::int64_t dim = layer_.at("head_dim");
    const std::int64_t heads = layer_.value("heads", 4);
    const std::int64_t kv_heads = layer_.value("kv_heads", 1);
    const std::string layout = layer_.value("layout", "dense");
    ForwardArgs args{.mask = {.is_causal = layer_.value("causal", false),
                              .window_left = layer_.value("window", 0) - 1},
                     .softcap = layer_.value("softcap", 0.0F)};
    std::vector<std::int64_t> q{step.batch, step.q_len, heads, dim};
    std::vector<std::int64_t> kv{step.batch, step.kv_len, kv_heads, dim};
    if (layout != "dense") {
      q = {step.batch * step.q_len, heads, dim};
      args.lengths = {.cu_seqlens_q = {slot(4), DType::int32, {step.batch + 1}},
                      .seqused_k = {slot(5), DType::int32, {step.batch}},
                      .max_q = static_cast<int>(step.q_len),
                      .max_k = static_cast<int>(step.kv_len)};
    }
    if (layout == "paged") {
      const std::int64_t pages = (step.kv_len + 15) / 16;
      kv = {step.batch * pages, 16, kv_heads, dim};
      args.pages.table = {slot(6), DType::int32, {step.batch, pages}};
    }
    // An odd head dim comes in fp32, so that it has one small kernel of its own.
    const DType dtype = dim % 2 == 0 ? DType::bf16 : DType::fp32;
    args.q = {slot(0), dtype, q};
    args.k = {slot(1), dtype, kv};
    args.v = {slot(2), dtype, kv};
    args.out = {slot(3), dtype, q};
    return args;
  }

 private:
  const char* slot(int index) const { return memory_ + index * slot_bytes; }

  json layer_;
  const char* memory_;
};

/// Decode, draft tokens, a chunk and a whole prompt, at each batch size and length.
std::vector<Step> steps_of(const json& job) {
  std::vector<Step> steps;
  for (const std::int64_t batch : job.value("batches", json{1})) {
    for (const std::int64_t length : job.value("lengths", json{64})) {
      for (const std::int64_t queries :
           {std::int64_t{1}, std::int64_t{4}, std::int64_t{512}, length})
        steps.push_back({batch, std::min(queries, length), length});
    }
  }
  return steps;
}

json serve(const json& job) {
  const Runtime runtime;
  const int gpu = job.value("gpu", 0);
  if (job.contains("driver")) stand_in::set_version(job["driver"]);
  if (job.value("waits", false)) std::cin.get();
  if (job.value("prepares", false)) runtime.prepare({.device = gpu});
  const int prepared = stand_in::modules_loaded();

  const char* memory = stand_in::allocate(gpu, nullptr, 8 * slot_bytes);
  stand_in::set_capturing(job.value("captures", false));
  for (const json& description : job.at("layers")) {
    const Layer layer(description, memory);
    for (const Step& step : steps_of(job)) runtime.forward(layer.args(step));
  }

  std::vector<std::size_t> cubins;
  for (const std::string& cubin : stand_in::cubins_loaded())
    cubins.push_back(std::hash<std::string>()(cubin));
  const Stats stats = runtime.stats();
  return {{"compiles", stats.compiles},
          {"disk_hits", stats.disk_hits},
          {"misses", stats.misses},
          {"cache_errors", stats.cache_errors},
          {"loaded_in_calls", stand_in::modules_loaded() - prepared},
          {"launches", stand_in::launches().size()},
          {"cubins", cubins}};
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::cout << serve(json::parse(argc == 2 ? argv[1] : "")) << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
