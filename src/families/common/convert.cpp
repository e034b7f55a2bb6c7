// Converts a tensor between dtypes, and finds its largest magnitude where that is asked for.
#include "abi/convert.hpp"

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {

Traits convert_traits(Target target) {
  return looping_traits(KernelKind::convert, Layout::dense, target);
}

void launch_convert(const Launcher& launcher, const ConvertCall& call) {
  device::ConvertParams params{
      .source = call.input.data,
      .destination = call.output.data,
      .source_descale = static_cast<const float*>(call.input_descale.data),
      .destination_descale = static_cast<float*>(call.output_descale.data),
      .amax = static_cast<float*>(call.amax.data),
      .count = call.count,
      .largest = call.derives_descale ? largest_code_of(call.output.dtype) : 0,
      .source_format = format_of(call.input),
      .destination_format = format_of(call.output),
      .pass = {},
      .aligned = (call.input.address() | call.output.address()) % 16 == 0};
  constexpr int cta_elements = threads * device::convert_piece;
  const int ctas = looping_ctas((call.count + cta_elements - 1) / cta_elements,
                                launcher.queue.context.multiprocessors);
  const auto launch = [&](device::ConvertPass pass, int pass_ctas) {
    params.pass = pass;
    launcher.launch(pass_ctas, &params);
  };
  if (call.amax.given() || call.derives_descale) {
    launch(device::ConvertPass::clear, 1);
    launch(device::ConvertPass::measure, ctas);
  }
  if (call.output.given()) launch(device::ConvertPass::write, ctas);
}

}  // namespace attnjit::common
