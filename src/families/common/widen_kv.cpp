// Widens an 8-bit K and V into the workspace, for a main kernel that then runs as on 16-bit ones.
#include "abi/widen_kv.hpp"

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

constexpr int widening_ctas_per_sm = 4;

/// The copy costs a key about what 16-bit tiles gain on this many rows of Q.
constexpr float min_rows_per_key = 3072;

/// Below this many multiply-adds, the added launches cost more than is gained.
constexpr double min_products = 16e9;

/// Converters that apply scales run at a third of the speed of 16-bit tiles, so far less work
/// repays a copy of such a cache.
double share_of_work(const Spec& spec) { return spec.has_scaled_rows() ? 1.0 / 12 : 1; }

/// It holds 64k keys of eight KV heads at head dim 128.
constexpr std::int64_t usual_room_bytes = 256 << 20;

device::WideningRule widening_rule_of(const Call& call) {
  const Masking& mask = call.mask;
  std::int64_t reach = mask.chunk > 0 ? mask.chunk : View::max_extent;
  if (mask.left >= 0 && mask.right >= 0)
    reach = std::min(reach, std::int64_t{mask.left} + 1 + mask.right);
  return {static_cast<float>(min_rows_per_key * share_of_work(call.spec)) /
              static_cast<float>(call.group()),
          static_cast<int>(reach), mask.causal};
}

/// The bytes of one head's row of K and V once they are widened, and also of one of Q and O.
std::int64_t wide_row_bytes(const Spec& spec) {
  return std::int64_t{element_bytes(spec.dtype)} * (spec.head_dim + spec.v_head_dim);
}

/// The keys of the whole batch, if no sequence has more than `each`.
std::int64_t total_keys(const Call& call, int each) {
  const std::int64_t keys = std::int64_t{call.batch.size} * each;
  const bool back_to_back = call.spec.layout == Layout::ragged && call.batch.kv_starts.given();
  return back_to_back ? std::min<std::int64_t>(keys, call.k.shape[row_axis]) : keys;
}

/// The keys that the copy has room for. It may be as large as Q and O together, so that a batch of
/// whole prompts always fits.
int room_keys(const Call& call) {
  const std::int64_t rows =
      std::max(usual_room_bytes / wide_row_bytes(call.spec), call.total_rows());
  // The kernel counts rows, and adds up a warp's lengths, in 32 bits.
  const std::int64_t countable = View::max_extent / std::max(call.kv_heads(), 2 * min_warp_lanes);
  return static_cast<int>(
      std::min({rows / call.kv_heads(), countable, total_keys(call, call.batch.max_k)}));
}

std::size_t place_bytes(const Call& call) {
  return workspace_aligned(sizeof(device::WidenedKeys) * call.batch.size);
}

std::size_t widened_bytes(const Call& call) {
  return place_bytes(call) + 2 * cache_line_bytes +
         wide_row_bytes(call.spec) * call.kv_heads() * room_keys(call);
}

std::size_t max_widened_bytes(const Call& call, const Traits& main) {
  return main.widened_first ? widened_bytes(call) : 0;
}

Traits widen_kv_traits(const Traits& main) {
  Traits traits =
      looping_traits(KernelKind::widen_kv, with_device_lengths(main.spec.layout), main.target);
  traits.min_ctas_per_sm = widening_ctas_per_sm;
  Spec& spec = traits.spec;
  spec.dtype = main.spec.dtype;
  spec.kv_format = main.spec.kv_format;
  spec.set_k_dtype(main.spec.k_dtype());
  spec.head_dim = main.spec.head_dim;
  spec.v_head_dim = main.spec.v_head_dim;
  spec.mask = MaskKind::window;  // It tells which pages may be freed under any one band.
  spec.bidirectional_ranges = main.spec.bidirectional_ranges;
  return traits;
}

/// The copy of `like` that starts at the first cache line from `free` on, and moves `free` past it.
View take_copy(const Call& call, const View& like, int columns, char*& free) {
  auto shape = like.shape;
  shape[column_axis] = columns;
  if (call.spec.layout != Layout::dense) {
    shape[batch_axis] = 1;
    shape[row_axis] = room_keys(call);
  }
  free = next_cache_line(free);
  const View copy = workspace_view(free, call.spec.dtype, shape);
  free += copy.end_byte;
  return copy;
}

void launch_widen_kv(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  Arguments& arguments = dispatch.arguments;
  device::ForwardParams& forward = arguments.params.forward;
  char* free = dispatch.workspace + place_bytes(call);
  arguments.widened_k = take_copy(call, call.k, call.spec.head_dim, free);
  arguments.widened_v = take_copy(call, call.v, call.spec.v_head_dim, free);
  device::WidenKvParams params{.forward = forward,
                               .k = arguments.widened_k.data,
                               .v = arguments.widened_v.data,
                               .places = reinterpret_cast<device::WidenedKeys*>(dispatch.workspace),
                               .room = room_keys(call),
                               .kv_heads = device::Divisor::of(call.kv_heads()),
                               .rule = widening_rule_of(call),
                               .takes_all = widens_every_sequence(call)};
  dispatch.launch(&params, dispatch.early_start());
  forward.sequences.widened = params.places;
}

}  // namespace

bool pays_to_widen(const Call& call) {
  const Batch& batch = call.batch;
  if (call.spec.layout == Layout::dense && total_keys(call, batch.max_k) > room_keys(call))
    return false;
  // The rule takes the last query to stand at the last key.
  if (call.mask.offset && call.spec.mask != MaskKind::none && batch.max_k > batch.max_q)
    return false;
  const device::WideningRule rule = widening_rule_of(call);
  // A bound on the keys may be the model's limit, so only the queries' own keys are certain. With
  // scales, converters lose about one launch's time on even those, so that much is staked on it.
  const bool trusts_max_k = call.spec.layout == Layout::dense ||
                            (call.spec.has_scaled_rows() && widens_every_sequence(call));
  const int keys = trusts_max_k ? batch.max_k : std::min(batch.max_k, batch.max_q);
  const double products = static_cast<double>(call.total_rows()) *
                          rule.mean_seen_keys(batch.max_q, keys) *
                          (call.spec.head_dim + call.spec.v_head_dim);
  return products >= min_products * share_of_work(call.spec) && room_keys(call) > 0 &&
         (rule.pays(batch.max_q, batch.max_k) || rule.pays(batch.max_q, keys));
}

bool widens_every_sequence(const Call& call) {
  const Batch& batch = call.batch;
  if (call.spec.layout == Layout::dense) return true;
  const bool equal_queries = !batch.q_starts.given() && !batch.q_lengths.given();
  // A key is seen least often in the shortest sequence under a causal mask, and in the longest
  // under a window.
  const device::WideningRule rule = widening_rule_of(call);
  return equal_queries && total_keys(call, batch.kv_capacity) <= room_keys(call) &&
         rule.pays(batch.max_q, batch.max_q) && rule.pays(batch.max_q, batch.max_k);
}

constinit const StepType widen_kv_step{
    .serves = [](const Traits& main) { return main.widened_first; },
    .kernel = widen_kv_traits,
    .size =
        [](const Job& job, const Pass& /*pass*/) {
          return std::optional(
              StepSize{{job.all_sms * widening_ctas_per_sm}, widened_bytes(job.call)});
        },
    .max_workspace = max_widened_bytes,
    .launch = launch_widen_kv};

}  // namespace attnjit::common
