// Generated from src/options/table.py by `tools/dev generate`. Do not edit.
// clang-format off
#pragma once

#include <attnjit/attnjit.hpp>
#include "harness/problem.hpp"

namespace attnjit::cli {

/// The flags that each set one option of a call.
struct PlainFlags {
  ForwardArgs forward;  ///< With no tensors.
  BackwardArgs backward;
  bool max_scores = false;
  bool sinks = false;

  static constexpr std::array of_backward{"--score-mod-derivative", "--deterministic"};

  template <class Command>
  void add_to(Command& command) {
    command.add_flag("--max-scores", max_scores, "Each head's largest score, for QK-clip");
    command.add_flag("--batch-invariant", forward.batch_invariant, "Make a sequence's bits independent of the batch");
    command.add_option("--offset", forward.mask.offset, "With top-left, the position of query 0");
    command.add_option("--chunk", forward.mask.chunk, "Queries see only their own chunk of this many keys");
    command.add_option("--sink-tokens", forward.mask.sink_tokens, "Keys that escape the window");
    command.add_option("--prefix", forward.mask.prefix, "Keys that every query sees");
    command.add_flag("--ranges-in-window", forward.mask.ranges_in_window, "The window's left edge binds inside those ranges too");
    command.add_option("--scale", forward.scale, "Multiplies each score; by default 1 / sqrt(head dim)");
    command.add_option("--softcap", forward.softcap, "Makes each score softcap * tanh(score / softcap); 0 for none");
    command.add_flag("--sinks", sinks, "One more score in each softmax of a head, at random");
    command.add_option("--score-mod", forward.mods.score, "C++ that returns a new score");
    command.add_option("--mask-mod", forward.mods.mask, "C++ that returns whether a key is seen");
    command.add_flag("--rotary-interleaved", forward.append.rotary.interleaved, "Rotate pairs of neighbours, not one column from each half");
    command.add_flag("--fast-softmax", forward.fast_softmax, "Let FP8 prefill make its weights by linear codes, with more error");
    command.add_option("--quantize", forward.quantize, "fp8_e4m3 or int8: attend on 8-bit copies of 16-bit tensors, with more error");
    command.add_option("--kv-format", forward.scales.format, "A cache with scales: token_scales, nvfp4, mla_656, mla_584 or mla_528");
    command.add_option("--dropout", forward.dropout.rate, "The share of the weights to drop");
    command.add_option("--score-mod-derivative", backward.score_mod_derivative, "C++ that returns the derivative of the score_mod by its score");
    command.add_flag("--deterministic", backward.deterministic, "Repeated gradients have the same bits");
  }

  /// Turns on what the spec has, with ordinary values.
  void sample(const Spec& spec) {
    if (spec.max_scores) max_scores = true;
    if (spec.softcap) forward.softcap = 30;
    if (spec.sinks) sinks = true;
    if (spec.fast_softmax) forward.fast_softmax = true;
    if (spec.dropout) forward.dropout.rate = 0.1;
  }

  /// With no memory behind the vectors.
  ForwardArgs outline(const harness::Sizes& sizes) const {
    ForwardArgs args = forward;
    if (max_scores) args.max_scores = {nullptr, DType::fp32, {sizes.heads}};
    if (sinks) args.sinks = {nullptr, DType::fp32, {sizes.heads}};
    return args;
  }
};

}  // namespace attnjit::cli
