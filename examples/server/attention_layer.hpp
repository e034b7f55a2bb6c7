// One attention layer over a paged cache. This file has all of the example's use of attnjit's
// calls.
#pragma once

#include <attnjit/attnjit.hpp>

#include "batcher.hpp"
#include "gpu.hpp"

namespace server {

class AttentionLayer {
 public:
  /// The runtime must be prepared, so that nothing is loaded during a capture.
  explicit AttentionLayer(const attnjit::Runtime& runtime)
      : workspace_bytes_(largest_workspace(runtime)),
        workspace_(workspace_bytes_),
        decode_(capture(runtime, max_sequences, 1)),
        mixed_(capture(runtime, max_tokens, max_tokens)) {
    cos_.upload(rotary_table([](double angle) { return std::cos(angle); }));
    sin_.upload(rotary_table([](double angle) { return std::sin(angle); }));
  }

  /// Rotates the tokens, appends their keys and values to the cache, and attends. In a whole model
  /// the tokens and the results would stay on the GPU, and each graph would hold every layer.
  std::vector<Attended> run(const Step& step, const std::vector<Token>& tokens) const {
    tokens_.upload(tokens);
    starts_.upload(step.starts);
    lengths_.upload(step.lengths);
    page_table_.upload(step.page_table);
    (step.most_tokens == 1 ? decode_ : mixed_).launch(stream_);
    if (fault_.download(1)[0] != 0) throw std::logic_error("a length or a page is out of range");
    return out_.download(tokens.size());
  }

 private:
  static constexpr std::size_t pool_elements =
      std::size_t{pool_pages} * page_size * kv_heads * head_dim;
  static constexpr std::size_t table_elements = std::size_t{max_length} * rotary_pairs;

  /// A step of up to `tokens` tokens, and up to `max_q` in a sequence. The host never reads a
  /// length, so this one call serves any such step, and its rows past the last sequence are
  /// padding.
  attnjit::ForwardArgs describe(int tokens, int max_q) const {
    using attnjit::Tensor;
    using enum attnjit::DType;
    const auto part_of_tokens = [&](const Bf16* first, int part_heads) {
      constexpr int token_stride = sizeof(Token) / sizeof(Bf16);
      return Tensor(first, bf16, {tokens, part_heads, head_dim}, {token_stride, head_dim, 1});
    };
    const auto pool = [](const DeviceArray<Bf16>& array) {
      return Tensor(array.data(), bf16, {pool_pages, page_size, kv_heads, head_dim});
    };
    return {.q = part_of_tokens(tokens_.data()->q[0], heads),
            .k = pool(k_pool_),
            .v = pool(v_pool_),
            .out = {out_.data(), bf16, {tokens, heads, head_dim}},
            .mask = attnjit::Mask::causal(),
            .lengths = {.cu_seqlens_q = {starts_.data(), int32, {max_sequences + 1}},
                        .seqused_k = {lengths_.data(), int32, {max_sequences}},
                        .max_q = max_q,
                        .max_k = max_length},
            .pages = {.table = {page_table_.data(), int32, {max_sequences, max_pages}}},
            .fault = {fault_.data(), int32, {1}},
            .refuse_simt = true,
            .append = {.k = part_of_tokens(tokens_.data()->k[0], kv_heads),
                       .v = part_of_tokens(tokens_.data()->v[0], kv_heads),
                       .rotary = {.cos = {cos_.data(), fp32, {max_length, rotary_pairs}},
                                  .sin = {sin_.data(), fp32, {max_length, rotary_pairs}}}}};
  }

  /// That of the largest step also serves every smaller one, and every layer on the stream.
  std::size_t largest_workspace(const attnjit::Runtime& runtime) const {
    const attnjit::Support support = runtime.query(describe(max_tokens, max_tokens));
    if (support.refusal) throw attnjit::Error(*support.refusal);
    return support.workspace_bytes;
  }

  /// `max_q` picks the kernel, which is why decode steps have a graph of their own.
  Graph capture(const attnjit::Runtime& runtime, int tokens, int max_q) const {
    attnjit::ForwardArgs args = describe(tokens, max_q);
    args.workspace = {workspace_.data(), workspace_bytes_};
    return {stream_, [&] { runtime.forward(args, stream_.get()); }};
  }

  static std::vector<float> rotary_table(double (*function)(double)) {
    std::vector<float> table;
    for (int position = 0; position < max_length; ++position) {
      for (int pair = 0; pair < rotary_pairs; ++pair)
        table.push_back(static_cast<float>(function(rotary_angle(position, pair))));
    }
    return table;
  }

  Stream stream_;
  DeviceArray<Token> tokens_{max_tokens};
  DeviceArray<Attended> out_{max_tokens};
  DeviceArray<Bf16> k_pool_{pool_elements};
  DeviceArray<Bf16> v_pool_{pool_elements};
  DeviceArray<float> cos_{table_elements};
  DeviceArray<float> sin_{table_elements};
  DeviceArray<int> starts_{max_sequences + 1};
  DeviceArray<int> lengths_{max_sequences};
  DeviceArray<int> page_table_{std::size_t{max_sequences} * max_pages};
  DeviceArray<int> fault_{1};
  std::size_t workspace_bytes_;
  DeviceArray<std::byte> workspace_;
  Graph decode_;
  Graph mixed_;
};

}  // namespace server
