// The functions of attnjit.h.
#include "runtime/c_api.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace attnjit {
namespace {

thread_local attnjit_error last_error{sizeof(attnjit_error), ATTNJIT_OK, "", "", "", ""};

/// Owns the text of last_error. A thread_local would be gone before exit handlers run.
const pthread_key_t last_failure = [] {
  pthread_key_t key{};
  pthread_key_create(&key, [](void* error) {
    last_error.field = last_error.value = last_error.remedy = last_error.message = "";
    delete static_cast<Error*>(error);
  });
  return key;
}();

template <class T>
T& required(std::string_view name, T* pointer) {
  if (pointer == nullptr) refuse(name, "null", "pass a valid pointer");
  return *pointer;
}

/// The size of each struct when it was first released. Callers may pass that, or any later one.
template <class Struct>
constexpr std::size_t first_size = 0;
template <>
constexpr std::size_t first_size<attnjit_runtime_options> = 32;
template <>
constexpr std::size_t first_size<attnjit_forward_args> = 528;
template <>
constexpr std::size_t first_size<attnjit_support> = 24;
template <>
constexpr std::size_t first_size<attnjit_stats> = 32;
template <>
constexpr std::size_t first_size<attnjit_append_args> = 976;
template <>
constexpr std::size_t first_size<attnjit_merge_args> = 216;
template <>
constexpr std::size_t first_size<attnjit_prepare_args> = 24;
template <>
constexpr std::size_t first_size<attnjit_convert_args> = 496;
template <>
constexpr std::size_t first_size<attnjit_backward_args> = 704;

template <class Struct>
std::size_t checked_size(std::string_view name, const Struct* given) {
  constexpr std::size_t absurd = 1 << 16;
  const std::size_t size = required(name, given).size;
  if (size < first_size<Struct> || size > absurd) {
    refuse(fmt::format("{}.size", name), size, "set it to the sizeof of the struct");
  }
  return size;
}

/// Fields that the caller's header lacks are zero. Fields that this library lacks must be.
template <class Struct>
Struct read_struct(std::string_view name, const Struct* given) {
  const std::size_t size = checked_size(name, given);
  const std::size_t known = std::min(size, sizeof(Struct));
  const auto unknown =
      std::as_bytes(std::span(reinterpret_cast<const char*>(given), size)).subspan(known);
  if (std::ranges::any_of(unknown, [](std::byte byte) { return byte != std::byte{0}; })) {
    fail(ErrorCode::unsupported, fmt::format("{}.size", name), size,
         "it sets fields that attnjit " ATTNJIT_VERSION " lacks; upgrade the library");
  }
  Struct copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

template <class Struct>
void write_struct(std::string_view name, Struct* destination, Struct value) {
  value.size = checked_size(name, destination);
  std::memset(destination, 0, value.size);
  std::memcpy(destination, &value, std::min(value.size, sizeof value));
}

/// Zero means "not given".
template <class Value, std::size_t N>
std::optional<Value> read_choice(std::string_view field, std::int32_t code,
                                 const Names<Value, N>& names) {
  if (code == 0) return std::nullopt;
  if (!names.has_code(code)) refuse(field, code, "use one of its constants in attnjit.h");
  return static_cast<Value>(code);
}

std::function<void(const Event&)> read_log(const attnjit_runtime_options& options) {
  if (options.log == nullptr) {
    if (options.log_user_data != nullptr)
      refuse("options.log_user_data", "given", "pass it only with the log that it is for");
    return {};
  }
  return [log = options.log, user_data = options.log_user_data](const Event& event) {
    const attnjit_event c_event{sizeof c_event, static_cast<std::int32_t>(event.kind),
                                event.message.c_str(), event.kernel.c_str(), event.seconds};
    log(&c_event, user_data);
  };
}

RuntimeOptions given_options(const attnjit_runtime_options* given) {
  if (given == nullptr) return {};
  const attnjit_runtime_options options = read_struct("options", given);
  return {.config = options.config != nullptr ? options.config : "",
          .cache_dir = options.cache_dir != nullptr ? options.cache_dir : "",
          .compile = read_choice("options.compile", options.compile, compile_policy_names),
          .family = read_choice("options.family", options.family, family_names),
          .cache_max_bytes = options.cache_max_bytes,
          .record = options.record != nullptr ? options.record : "",
          .log = read_log(options)};
}

PrepareArgs read_prepare_args(const attnjit_prepare_args* given) {
  if (given == nullptr) return {};
  const attnjit_prepare_args args = read_struct("args", given);
  if (args.has_device != 0) return {args.device, args.jobs};
  if (args.device != 0) refuse("has_device", 0, "set it to 1 for the device to count");
  return {std::nullopt, args.jobs};
}

BackwardCall read_backward_call(const attnjit_backward_args* given) {
  const attnjit_backward_args args = read_struct("args", given);
  return BackwardCall::checked(args, read_struct("args.forward", args.forward));
}

std::optional<Target> read_target(const char* name) {
  return name == nullptr ? std::nullopt : std::optional(Target::parse("target", name));
}

}  // namespace

attnjit_status remember(const Error& error) {
  const Error& kept = *new Error(error);
  delete static_cast<Error*>(pthread_getspecific(last_failure));
  pthread_setspecific(last_failure, &kept);
  const auto status = static_cast<attnjit_status>(kept.code());
  last_error = {sizeof last_error,     status,     kept.field().c_str(), kept.value().c_str(),
                kept.remedy().c_str(), kept.what()};
  return status;
}

}  // namespace attnjit

using attnjit::guarded;
using attnjit::read_struct;
using attnjit::required;
using attnjit::write_struct;

const char* attnjit_version() { return ATTNJIT_VERSION; }

const attnjit_error* attnjit_last_error() { return &attnjit::last_error; }

attnjit_status attnjit_runtime_create(const attnjit_runtime_options* options,
                                      attnjit_runtime** runtime) {
  return guarded([&] {
    attnjit_runtime*& created = required("runtime", runtime);
    created = nullptr;
    created = new attnjit_runtime(attnjit::given_options(options));
  });
}

void attnjit_runtime_destroy(attnjit_runtime* runtime) { delete runtime; }

attnjit_status attnjit_prepare(attnjit_runtime* runtime, const attnjit_prepare_args* args,
                               void* stream) {
  return guarded(
      [&] { required("runtime", runtime).prepare(attnjit::read_prepare_args(args), stream); });
}

attnjit_status attnjit_forward(attnjit_runtime* runtime, const attnjit_forward_args* args,
                               void* stream) {
  return guarded([&] {
    required("runtime", runtime).forward(attnjit::Call::checked(read_struct("args", args)), stream);
  });
}

attnjit_status attnjit_backward(attnjit_runtime* runtime, const attnjit_backward_args* args,
                                void* stream) {
  return guarded(
      [&] { required("runtime", runtime).backward(attnjit::read_backward_call(args), stream); });
}

attnjit_status attnjit_derive_block_mask(attnjit_runtime* runtime, const attnjit_forward_args* args,
                                         void* stream) {
  return guarded(
      [&] { required("runtime", runtime).derive_block_mask(read_struct("args", args), stream); });
}

attnjit_status attnjit_append_kv(attnjit_runtime* runtime, const attnjit_append_args* args,
                                 void* stream) {
  return guarded(
      [&] { required("runtime", runtime).append_kv(read_struct("args", args), stream); });
}

attnjit_status attnjit_merge_states(attnjit_runtime* runtime, const attnjit_merge_args* args,
                                    void* stream) {
  return guarded(
      [&] { required("runtime", runtime).merge_states(read_struct("args", args), stream); });
}

attnjit_status attnjit_convert(attnjit_runtime* runtime, const attnjit_convert_args* args,
                               void* stream) {
  return guarded([&] { required("runtime", runtime).convert(read_struct("args", args), stream); });
}

attnjit_status attnjit_query(attnjit_runtime* runtime, const attnjit_forward_args* args,
                             const char* target, attnjit_support* support) {
  return guarded([&] {
    const auto parsed = attnjit::read_target(target);
    const attnjit::Engine& engine = required("runtime", runtime);
    write_struct("support", support, engine.support(read_struct("args", args), parsed));
  });
}

attnjit_status attnjit_query_backward(attnjit_runtime* runtime, const attnjit_backward_args* args,
                                      const char* target, attnjit_support* support) {
  return guarded([&] {
    const auto parsed = attnjit::read_target(target);
    const attnjit::Engine& engine = required("runtime", runtime);
    write_struct("support", support, engine.support(attnjit::read_backward_call(args), parsed));
  });
}

attnjit_status attnjit_get_stats(attnjit_runtime* runtime, attnjit_stats* stats) {
  return guarded([&] {
    const attnjit::Stats now = required("runtime", runtime).stats();
    write_struct("stats", stats,
                 {0, now.compiles, now.disk_hits, now.compile_seconds, now.misses, now.cache_errors,
                  now.evictions, now.wait_seconds});
  });
}
