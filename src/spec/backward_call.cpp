#include "spec/backward_call.hpp"

#include "options/options.hpp"
#include "spec/checks.hpp"

namespace attnjit {
namespace {

View checked_gradient(std::string_view name, const attnjit_tensor& tensor, const View& of,
                      bool ragged) {
  const View view = checked_rows(name, tensor, ragged);
  const std::string meaning = fmt::format("as in {}", of.name);
  require_dtype(view, of.dtype, meaning);
  require_rows_of(view, of);
  require_extent(view, column_axis, of.shape[column_axis], meaning);
  return view;
}

View checked_bias_gradient(const attnjit_backward_args& args, const Call& call) {
  require_with("d_bias", args.d_bias, call.score.bias, "bias");
  if (!is_given(args.d_bias)) return {};
  const View view = checked_per_score("d_bias", args.d_bias, call);
  require_dtype(view, DType::fp32, "whatever the dtype of the bias");
  const std::array whole{call.batch.size, call.batch.max_q, call.heads(), call.batch.max_k};
  for (const Axis axis : {batch_axis, head_axis, row_axis, column_axis}) {
    if (args.deterministic != 0 && view.shape[axis] < whole.at(axis))
      require_extent(view, axis, whole.at(axis), "and sum it afterwards, to be deterministic");
  }
  return view;
}

}  // namespace

BackwardCall BackwardCall::checked(const attnjit_backward_args& args,
                                   const attnjit_forward_args& forward_args) {
  BackwardCall call;
  Call& forward = call.forward = Call::checked(forward_args);
  refuse_forward_only(forward_args);
  forward.spec = without_returned_outputs(std::move(forward.spec));
  forward.spec.backward = true;
  if (args.score_mod_derivative != nullptr)
    forward.spec.mods.derivative =
        checked_mod_source("score_mod_derivative", args.score_mod_derivative);
  check_training(forward.spec, {"dropout_rate", "a backward call", "score_mod_derivative"});
  if (!forward.lse.given()) refuse("lse", "missing", "pass the one that the forward call wrote");

  const bool ragged_q = forward.batch.q_starts.given();
  const bool ragged_kv = forward.batch.kv_starts.given();
  call.d_out = checked_gradient("d_out", args.d_out, forward.out, ragged_q);
  call.d_q = checked_gradient("d_q", args.d_q, forward.q, ragged_q);
  call.d_k = checked_gradient("d_k", args.d_k, forward.k, ragged_kv);
  call.d_v = checked_gradient("d_v", args.d_v, forward.v, ragged_kv);
  call.d_lse = checked_lse("d_lse", args.d_lse, forward.q, ragged_q);
  call.d_bias = checked_bias_gradient(args, forward);
  require_with("d_sinks", args.d_sinks, forward.score.sinks, "sinks");
  read_options(args, call);
  check_mod_gradients(args, call);
  for (const View* view : {&call.d_q, &call.d_k, &call.d_v, &call.d_bias}) require_writable(*view);
  return call;
}

ViewList BackwardCall::checked_tensors() const {
  ViewList all = forward.tensors();
  add_tensors(*this, all);
  ViewList outputs;
  add_outputs(*this, outputs);
  outputs.add({&forward.fault, &forward.workspace});
  for (const View& gradient : d_mod_inputs) {
    all.add(gradient);
    outputs.add(gradient);
  }
  check_memory(all, outputs);
  return all;
}

}  // namespace attnjit
