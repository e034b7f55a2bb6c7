// Writes new keys and values to a cache, and applies rotary embedding to them and to Q.
#include "abi/append.hpp"

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

device::Positions pack_positions(const View& view) {
  return {any_tensor_ref(view), RotaryTables::counts_keys(view)};
}

struct AppendTargets {
  const View &k_cache, &v_cache, &q, &rotated_q;
};

/// A CTA takes a row of K, of V and of Q, which has no rows unless it is rotated.
int append_ctas(const Appending& tokens, int q_rows, int sms) {
  const int rows = std::max(tokens.k.shape[row_axis], q_rows);
  return looping_ctas(std::int64_t{tokens.k.shape[batch_axis]} * rows, sms);
}

/// `forward` says where each token goes.
void append(const Launcher& launcher, const device::ForwardParams& forward, const Appending& tokens,
            const AppendTargets& targets, const View& slots) {
  const RotaryTables& rotary = tokens.rotary;
  const std::array moved{&tokens.k,  &tokens.v,   &targets.k_cache, &targets.v_cache,
                         &targets.q, &rotary.cos, &rotary.sin};
  // Rows with scales are written word by word in any case.
  const auto is_aligned = [&](const View* view) {
    const bool is_cache = view == &targets.k_cache || view == &targets.v_cache;
    return (is_cache && forward.scales.k.data != nullptr) || moves_in_pieces(*view);
  };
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
                              .aligned = std::ranges::all_of(moved, is_aligned)};
  params.forward.q = tensor_ref(targets.q);
  params.forward.out = tensor_ref(targets.rotated_q);
  params.forward.k = tensor_ref(targets.k_cache);
  params.forward.v = tensor_ref(targets.v_cache);
  // New keys may outnumber the queries, and each needs a row of its sequence.
  params.forward.sequences.q_rows = params.rows;
  launcher.launch(append_ctas(tokens, params.q_rows, launcher.queue.context.multiprocessors),
                  &params);
}

bool rotates(const Call& call) { return call.append.rotary.cos.given(); }

void append_for_call(const Launcher& launcher, const Call& call,
                     const device::ForwardParams& forward, const View& rotated_q) {
  const View none;
  append(launcher, forward, call.append, {call.k, call.v, rotates(call) ? call.q : none, rotated_q},
         none);
}

/// The caller's Q is only read, so the rotated one goes to the workspace.
std::size_t rotated_q_bytes(const Call& call, const Traits& /*main*/) {
  if (!rotates(call)) return 0;
  std::size_t bytes = element_bytes(call.q.dtype);
  for (const int extent : call.q.shape) bytes *= extent;
  return bytes;
}

std::optional<StepSize> append_size(const Job& job, const Pass& pass) {
  const Call& call = job.call;
  if (!call.append.k.given()) return std::nullopt;
  const int q_rows = rotates(call) ? call.q.shape[row_axis] : 0;
  return StepSize{{append_ctas(call.append, q_rows, job.all_sms)},
                  rotated_q_bytes(call, pass.traits)};
}

/// It writes to the caller's cache, before any copy of that is made.
void launch_append_step(const Dispatch& dispatch) {
  const Job& job = dispatch.job;
  const Call& call = job.given != nullptr ? job.given->call : job.call;
  View& q = dispatch.arguments.q;
  device::BackwardParams& params = dispatch.arguments.params;
  if (rotates(call)) {
    q = workspace_view(dispatch.workspace, call.q.dtype, call.q.shape);
    params.forward.q = tensor_ref(q);
  }
  append_for_call(dispatch.launcher, call, params.forward, q);
}

}  // namespace

constinit const StepType append_step{
    .kernel =
        [](const Traits& main) { return append_traits(main.spec.layout, main.spec, main.target); },
    .size = append_size,
    .max_workspace = rotated_q_bytes,
    .launch = launch_append_step};

Traits append_traits(Layout layout, const Spec& cache, Target target) {
  Traits traits = looping_traits(KernelKind::append, with_device_lengths(layout), target);
  if (!cache.has_scaled_rows()) return traits;
  Spec& spec = traits.spec;
  spec.kv_format = cache.kv_format;
  spec.set_k_dtype(cache.k_dtype());
  if (spec.row_format().is_mla()) {
    spec.head_dim = spec.row_format().head_dim;
    spec.v_head_dim = mla_value_dim;
  }
  // Each thread stages a run of floats, and shares its peak.
  static_assert(threads * device::RowFormat::run == max_scaled_head_dim);
  traits.shared_bytes = threads * (device::RowFormat::run + 1) * 4;
  return traits;
}

void launch_append(const Launcher& launcher, const Call& call) {
  append_for_call(launcher, call, pack_params(call), {});
}

/// The kernel is that for pages, since a slot names a page and a row of it.
void launch_append(const Launcher& launcher, const AppendCall& call) {
  device::ForwardParams forward{};
  forward.pages.count = call.k_cache.shape[batch_axis];
  forward.pages.size.value = call.k_cache.shape[row_axis];
  forward.sequences.fault = static_cast<int*>(call.fault.data);
  forward.descales.k = pack_descale(call.descales.k, call.k_cache.shape[head_axis]);
  forward.descales.v = pack_descale(call.descales.v, call.k_cache.shape[head_axis]);
  forward.scales.k = byte_tensor_ref(call.k_scales);
  forward.scales.v = byte_tensor_ref(call.v_scales);
  append(launcher, forward, call.tokens, {call.k_cache, call.v_cache, call.q, call.q}, call.slots);
}

}  // namespace attnjit::common
