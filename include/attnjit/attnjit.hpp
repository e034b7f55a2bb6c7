// The C++ API of attnjit. It is a header over the C ABI, so a compiled program keeps working with
// later releases of the library, whichever C++ standard library it uses.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <attnjit/append_args.hpp>
#include <attnjit/attnjit.h>
#include <attnjit/backward_args.hpp>
#include <attnjit/convert_args.hpp>
#include <attnjit/error.hpp>
#include <attnjit/forward_args.hpp>
#include <attnjit/runtime_options.hpp>

namespace attnjit::inline v1 {

inline std::string_view version() { return attnjit_version(); }

/// How a call would run.
struct Support {
  std::optional<Family> family;     ///< Empty if the call would be refused.
  std::optional<Error> refusal;     ///< Why.
  std::size_t workspace_bytes = 0;  ///< Enough for this call and every smaller one.

  explicit operator bool() const { return family.has_value(); }
};

}  // namespace attnjit::inline v1

namespace attnjit::inline v3 {

/// The result of attention over some keys, in the shapes that Runtime::forward writes.
struct AttentionState {
  Tensor out;
  Tensor lse{};  // NOLINT(readability-redundant-member-init)
};

/// Compiles, caches and launches kernels. One runtime serves any number of threads and GPUs.
/// Making one starts neither the driver nor the compiler.
class Runtime {
 public:
  Runtime() : Runtime(RuntimeOptions{}) {}

  explicit Runtime(const RuntimeOptions& options) {
    attnjit_runtime_options c_options{};
    c_options.size = sizeof c_options;
    if (!options.config.empty()) c_options.config = options.config.c_str();
    if (!options.cache_dir.empty()) c_options.cache_dir = options.cache_dir.c_str();
    if (options.compile) c_options.compile = static_cast<std::int32_t>(*options.compile);
    if (options.family) c_options.family = static_cast<std::int32_t>(*options.family);
    c_options.cache_max_bytes = options.cache_max_bytes;
    if (!options.record.empty()) c_options.record = options.record.c_str();
    if (options.log) {
      log_ = std::make_unique<LogCallback>(options.log);
      c_options.log = deliver;
      c_options.log_user_data = log_.get();
    }
    attnjit_runtime* created = nullptr;
    check(attnjit_runtime_create(&c_options, &created));
    handle_.reset(created);
  }

  static Runtime from_config(const std::filesystem::path& deployment_file) {
    if (deployment_file.empty()) {
      throw Error(ErrorCode::invalid_argument, "deployment_file", "empty", "pass a path");
    }
    return Runtime({.config = deployment_file});
  }

  /// Loads every kernel of the deployment into the context that calls on `stream` would use, so
  /// that none of them stalls.
  void prepare(const PrepareArgs& args = {}, void* stream = nullptr) const {
    const attnjit_prepare_args c_args{sizeof c_args, args.device ? 1 : 0, args.device.value_or(0),
                                      args.jobs};
    check(attnjit_prepare(handle_.get(), &c_args, stream));
  }

  /// Queues attention on `stream`, a CUstream, cudaStream_t or hipStream_t; null is the default
  /// stream. The first call of a configuration reads its kernel from the cache, or compiles it.
  void forward(const ForwardArgs& args, void* stream = nullptr) const {
    const attnjit_forward_args c_args = args.to_c();
    check(attnjit_forward(handle_.get(), &c_args, stream));
  }

  /// Queues the gradients of a forward call. That call's `out` and `lse` are read, and its
  /// workspace is this one's.
  void backward(const ForwardArgs& forward, const BackwardArgs& args,
                void* stream = nullptr) const {
    const attnjit_forward_args c_forward = forward.to_c();
    const attnjit_backward_args c_args = args.to_c(c_forward);
    check(attnjit_backward(handle_.get(), &c_args, stream));
  }

  /// Fills args.mask.blocks from the call's other masks and its lengths, so that many calls can
  /// share it. It reads none of q, k, v and out, whose pointers may be null.
  void derive_block_mask(const ForwardArgs& args, void* stream = nullptr) const {
    const attnjit_forward_args c_args = args.to_c();
    check(attnjit_derive_block_mask(handle_.get(), &c_args, stream));
  }

  /// Writes each token's key and value to its slot of a cache.
  void append_kv(const AppendArgs& args, void* stream = nullptr) const {
    const attnjit_append_args c_args = args.to_c();
    check(attnjit_append_kv(handle_.get(), &c_args, stream));
  }

  /// Merges up to 32 results over different keys. `merged` may be one of them, and needs no LSE.
  void merge_states(const std::vector<AttentionState>& parts, const AttentionState& merged,
                    void* stream = nullptr) const {
    std::vector<attnjit_state> c_parts;
    c_parts.reserve(parts.size());
    for (const AttentionState& part : parts) c_parts.push_back({part.out.to_c(), part.lse.to_c()});
    const attnjit_merge_args c_args{
        sizeof c_args, c_parts.data(), c_parts.size(), {merged.out.to_c(), merged.lse.to_c()}};
    check(attnjit_merge_states(handle_.get(), &c_args, stream));
  }

  /// Converts a tensor among fp32, fp16, bf16, FP8 and int8. 8-bit results saturate.
  void convert(const ConvertArgs& args, void* stream = nullptr) const {
    const attnjit_convert_args c_args = args.to_c();
    check(attnjit_convert(handle_.get(), &c_args, stream));
  }

  /// Needs no pointers and no compiler. `target` is a name such as "sm_90a"; without one the
  /// answer is for the current GPU.
  Support query(const ForwardArgs& args, const std::string& target = {}) const {
    return ask(attnjit_query, args.to_c(), target);
  }

  /// Says how a backward call would run, or why not.
  Support query_backward(const ForwardArgs& forward, const BackwardArgs& args,
                         const std::string& target = {}) const {
    const attnjit_forward_args c_forward = forward.to_c();
    return ask(attnjit_query_backward, args.to_c(c_forward), target);
  }

  Stats stats() const {
    attnjit_stats stats{};
    stats.size = sizeof stats;
    check(attnjit_get_stats(handle_.get(), &stats));
    return {stats.compiles,     stats.disk_hits, stats.compile_seconds, stats.misses,
            stats.cache_errors, stats.evictions, stats.wait_seconds};
  }

 private:
  using LogCallback = std::function<void(const Event&)>;

  struct Destroy {
    void operator()(attnjit_runtime* runtime) const { attnjit_runtime_destroy(runtime); }
  };

  static void deliver(const attnjit_event* event, void* log) noexcept {
    try {
      (*static_cast<LogCallback*>(log))(
          {static_cast<EventKind>(event->kind), event->message, event->kernel, event->seconds});
    } catch (...) {  // NOLINT(bugprone-empty-catch): it may not cross the C ABI
    }
  }

  template <class Query, class Args>
  Support ask(Query query, const Args& args, const std::string& target) const {
    attnjit_support answer{};
    answer.size = sizeof answer;
    Support support;
    if (query(handle_.get(), &args, target.empty() ? nullptr : target.c_str(), &answer) ==
        ATTNJIT_OK) {
      support.family = static_cast<Family>(answer.family);
      support.workspace_bytes = answer.workspace_bytes;
    } else {
      support.refusal = last_error();
    }
    return support;
  }

  static Error last_error() {
    const attnjit_error& error = *attnjit_last_error();
    return {static_cast<ErrorCode>(error.status), error.field, error.value, error.remedy};
  }

  static void check(attnjit_status status) {
    if (status != ATTNJIT_OK) throw last_error();
  }

  std::unique_ptr<LogCallback> log_;
  std::unique_ptr<attnjit_runtime, Destroy> handle_;
};

}  // namespace attnjit::inline v3
