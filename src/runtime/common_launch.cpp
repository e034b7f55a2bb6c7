#include "runtime/common_launch.hpp"

#include <bit>

#include "abi/append.hpp"
#include "abi/convert.hpp"
#include "abi/merge_states.hpp"
#include "runtime/params.hpp"

namespace attnjit {
namespace {

constexpr int warp_lanes = 32;  // At least.
constexpr int piece_elements = 8;

device::Positions pack_positions(const View& view) {
  return {any_tensor_ref(view), RotaryTables::counts_keys(view)};
}

float largest_of(DType quantised) {
  if (quantised == DType::int8) return 127;
  if (quantised == DType::fp8_e4m3_fnuz) return 240;
  return quantised == DType::fp8_e4m3 ? 448 : 57344;
}

struct AppendTargets {
  const View &k_cache, &v_cache, &q, &rotated_q;
};

/// `forward` says where each token goes.
void append(const Queue& queue, void* function, const device::ForwardParams& forward,
            const Appending& tokens, const AppendTargets& targets, const View& slots) {
  const RotaryTables& rotary = tokens.rotary;
  const std::array moved{&tokens.k,  &tokens.v,   &targets.k_cache, &targets.v_cache,
                         &targets.q, &rotary.cos, &rotary.sin};
  device::AppendParams params{.forward = forward,
                              .k = any_tensor_ref(tokens.k),
                              .v = any_tensor_ref(tokens.v),
                              .slots = any_tensor_ref(slots),
                              .rotary = {.cos = any_tensor_ref(rotary.cos),
                                         .sin = any_tensor_ref(rotary.sin),
                                         .q_positions = pack_positions(rotary.q_positions),
                                         .k_positions = pack_positions(rotary.k_positions),
                                         .positions = rotary.cos.shape[row_axis],
                                         .pairs = rotary.cos.shape[column_axis],
                                         .interleaved = rotary.interleaved},
                              .q_format = format_of(targets.q),
                              .k_cache_format = format_of(targets.k_cache),
                              .v_cache_format = format_of(targets.v_cache),
                              .batches = tokens.k.shape[batch_axis],
                              .rows = std::max(tokens.k.shape[row_axis], targets.q.shape[row_axis]),
                              .q_rows = targets.q.shape[row_axis],
                              .new_rows = tokens.k.shape[row_axis],
                              .heads = targets.q.shape[head_axis],
                              .kv_heads = tokens.k.shape[head_axis],
                              .head_dim = tokens.k.shape[column_axis],
                              .v_head_dim = tokens.v.shape[column_axis],
                              .one_for_each_query = tokens.one_for_each_query,
                              .aligned = std::ranges::all_of(
                                  moved, [](const View* view) { return moves_in_pieces(*view); })};
  params.forward.q = tensor_ref(targets.q);
  params.forward.out = tensor_ref(targets.rotated_q);
  params.forward.k = tensor_ref(targets.k_cache);
  params.forward.v = tensor_ref(targets.v_cache);
  // New keys may outnumber the queries, and each needs a row of its sequence.
  params.forward.sequences.q_rows = params.rows;
  queue.launch_common(function, std::int64_t{params.batches} * params.rows, &params);
}

}  // namespace

bool moves_in_pieces(const View& view) {
  return has_aligned_rows(view) && view.shape[column_axis] % piece_elements == 0;
}

void launch_survey(const Queue& queue, void* function, device::ForwardParams& params) {
  const device::BlockMaskParams& mask = params.block_mask;
  const int cells = mask.batches * mask.heads * mask.rows * mask.columns;
  constexpr int warps = common::threads / warp_lanes;
  queue.launch_common(function, (cells + warps - 1) / warps, &params);
}

void launch_append(const Queue& queue, void* function, const Call& call, const View& rotated_q) {
  const View none;
  const View& q = call.append.rotary.cos.given() ? call.q : none;
  append(queue, function, pack_params(call, {}, 1), call.append, {call.k, call.v, q, rotated_q},
         none);
}

void launch_append(const Queue& queue, void* function, const AppendCall& call) {
  device::ForwardParams forward{};
  forward.pages.count = call.k_cache.shape[batch_axis];
  forward.pages.size.value = call.k_cache.shape[row_axis];
  forward.sequences.fault = static_cast<int*>(call.fault.data);
  forward.descales.k = pack_descale(call.descales.k, call.k_cache.shape[head_axis]);
  forward.descales.v = pack_descale(call.descales.v, call.k_cache.shape[head_axis]);
  append(queue, function, forward, call.tokens, {call.k_cache, call.v_cache, call.q, call.q},
         call.slots);
}

void launch_merge_states(const Queue& queue, void* function, const MergeCall& call) {
  const auto pack = [](const MergeCall::State& state) {
    return device::StateRef{any_tensor_ref(state.out), tensor_ref(state.lse)};
  };
  const auto [batches, rows, heads, columns] = call.merged.out.shape;
  const bool aligned = moves_in_pieces(call.merged.out) &&
                       std::ranges::all_of(call.parts, moves_in_pieces, &MergeCall::State::out);
  const auto pieces =
      static_cast<unsigned>(std::min(aligned ? columns / piece_elements : columns, warp_lanes));
  device::MergeStatesParams params{.parts = {},
                                   .merged = pack(call.merged),
                                   .count = static_cast<int>(call.parts.size()),
                                   .batches = batches,
                                   .rows = rows,
                                   .heads = heads,
                                   .columns = columns,
                                   .row_lanes = static_cast<int>(std::bit_ceil(pieces)),
                                   .aligned = aligned};
  std::ranges::transform(call.parts, params.parts, pack);
  const std::int64_t lanes = std::int64_t{batches} * rows * heads * params.row_lanes;
  queue.launch_common(function, (lanes + common::threads - 1) / common::threads, &params);
}

void launch_convert(const Queue& queue, void* function, const ConvertCall& call) {
  device::ConvertParams params{.source = call.input.data,
                               .destination = call.output.data,
                               .source_descale = static_cast<const float*>(call.input_descale.data),
                               .destination_descale = static_cast<float*>(call.output_descale.data),
                               .amax = static_cast<float*>(call.amax.data),
                               .count = call.count,
                               .largest = call.derives_descale ? largest_of(call.output.dtype) : 0,
                               .source_format = format_of(call.input),
                               .destination_format = format_of(call.output),
                               .pass = {},
                               .aligned = (call.input.address() | call.output.address()) % 16 == 0};
  constexpr int block_elements = common::threads * device::convert_piece;
  const std::int64_t blocks = (call.count + block_elements - 1) / block_elements;
  const auto launch = [&](device::ConvertPass pass, std::int64_t pass_blocks) {
    params.pass = pass;
    queue.launch_common(function, pass_blocks, &params);
  };
  if (call.amax.given() || call.derives_descale) {
    launch(device::ConvertPass::clear, 1);
    launch(device::ConvertPass::measure, blocks);
  }
  if (call.output.given()) launch(device::ConvertPass::write, blocks);
}

}  // namespace attnjit
