// Merges the partial results of split-KV.
//
// It is a kernel of its own, because polling flags in place of waiting for the other kernel is no
// faster. Merging within a cluster gains a tenth at 512 keys but loses from 2k on, since an H200
// holds neither eight clusters of 16 CTAs nor sixteen of 8.
#pragma once

#include "kernels/common/merge/tree.hpp"

namespace attnjit::device::common {

using Params = ForwardParams;

/// Finds the largest row max first, so that the exponentials do not wait for each other.
template <class Traits>
ATTNJIT_INLINE MergedColumns merge_in_any_order(const MergeJob<Traits>& job) {
  const int ways = job.ways.value();
  MergedColumns total;
  ATTNJIT_NO_UNROLL
  for (int first = 0; first < job.cut.parts; first += merge_batch * ways) {
    MergedColumns parts[merge_batch];
    ATTNJIT_UNROLL
    for (int i = 0; i < merge_batch; ++i) {
      const int part = first + job.way() * merge_batch + i;
      parts[i] = job.load(part, part < job.cut.parts);
    }
    float row_max = total.denominator.row_max;
    ATTNJIT_UNROLL
    for (const MergedColumns& part : parts) row_max = max(row_max, part.denominator.row_max);
    ATTNJIT_NO_UNROLL
    for (int bit = job.way_lanes(); bit < warp_lanes; bit *= 2)
      row_max = max(row_max, exchange(row_max, bit));

    MergedColumns sum{{row_max, 0}};
    sum.add_below(total);
    ATTNJIT_UNROLL
    for (const MergedColumns& part : parts) sum.add_below(part);
    total = sum;
  }
  ATTNJIT_NO_UNROLL
  for (int bit = job.way_lanes(); bit < warp_lanes; bit *= 2) {
    total.denominator.sum += exchange(total.denominator.sum, bit);
    ATTNJIT_UNROLL
    for (float& value : total.values) value += exchange(value, bit);
  }
  return total;
}

template <class Traits>
ATTNJIT_INLINE void merge(const Params& params) {
  constexpr int warps = Traits::threads / warp_lanes;
  let_next_kernel_start();
  const PlanParams& plan = params.schedule.plan;
  const EvenParams& even = params.schedule.even;
  const int jobs = plan.entries != nullptr
                       ? plan.job_ends[plan.sequences - 1]
                       : (params.sequences.batch - even.whole_sequences) * even.sequence_jobs.value;
  const int first = cta_index() * warps + warp_index();
  ATTNJIT_NO_UNROLL
  for (int number = first; number < jobs; number += warps * cta_count()) {
    const MergeJob<Traits> job(params, number);
    if (number == first) wait_for_previous_kernel();
    job.write(Traits::batch_invariant ? TreeMerge<Traits>(job, params.schedule).run()
                                      : merge_in_any_order(job));
  }
  // The next kernel takes this one's end for the call's, so one warp waits even with no job.
  if (cta_index() == 0) wait_for_previous_kernel();
}

}  // namespace attnjit::device::common
