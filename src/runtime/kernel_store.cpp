#include "runtime/kernel_store.hpp"

#include <chrono>

#include "backend/driver.hpp"
#include "codegen/program.hpp"
#include "support/hash.hpp"

namespace attnjit {

std::string cache_key(const Program& program) {
  Hasher hasher;
  hasher.field(program.target.name()).field(program.source);
  for (const Header& header : program.headers) hasher.field(header.name).field(header.text);
  for (const std::string& option : program.options) hasher.field(option);
  return hasher.digest().hex();
}

KernelStore::Lookup KernelStore::prepare(const Traits& traits, const Program& program,
                                         std::optional<int> driver) const {
  Lookup lookup{{cache_key(program), std::nullopt, driver}, nullptr, std::nullopt};
  if (settings_.compile == CompilePolicy::forbid) {
    lookup.no_compiler.emplace(
        ErrorCode::compile_forbidden, program.entry, "not in the cache, and compiling is forbidden",
        fmt::format(
            R"(add {} to "attention" and "{}" to "targets" in the deployment file, then run `attnjit warm`)",
            config_entry(traits.spec), traits.target.name()));
    return lookup;
  }
  try {
    lookup.compiler = find_compiler({traits.target, driver, settings_.nvrtc});
    lookup.query.variant = lookup.compiler->build_id();
  } catch (const Error& error) {
    lookup.no_compiler = error;
  }
  return lookup;
}

bool KernelStore::is_cached(const Traits& traits) const {
  return cache_.find(prepare(traits, generate(traits), std::nullopt).query).has_value();
}

void KernelStore::check_driver_is_not_the_cause(const CacheQuery& query) const {
  const auto entry = cache_.find({query.key, std::nullopt, std::nullopt});
  if (!entry || !query.driver || entry->least_driver <= *query.driver) return;
  fail(ErrorCode::driver_unavailable, "the driver's CUDA version", version_text(*query.driver),
       fmt::format("the cached {} comes from {}; update the driver to {}, or warm with NVRTC {}",
                   entry->name, entry->compiler, version_text(entry->least_driver),
                   *query.driver / 1000));
}

const Kernel& KernelStore::get(const Traits& traits, std::optional<int> driver) {
  return kernels_.get(traits, [&]() -> Kernel {
    const Program program = generate(traits);
    const Lookup lookup = prepare(traits, program, driver);
    auto entry = cache_.find(lookup.query);
    if (!entry) {
      if (lookup.no_compiler) {
        check_driver_is_not_the_cause(lookup.query);
        throw Error(*lookup.no_compiler);
      }
      try {
        return compile(program, lookup);
      } catch (const Error& error) {
        // A compiler that proves unusable is no compiler: then any variant will do.
        if (error.code() == ErrorCode::compiler_unavailable) {
          entry = cache_.find({lookup.query.key, std::nullopt, driver});
        }
        if (!entry) throw;
      }
    }
    ++disk_hits_;
    settings_.log.write(LogLevel::info, "read {} for {} from the cache", entry->name,
                        entry->target);
    return {std::move(entry->binary), false, std::nullopt};
  });
}

Kernel KernelStore::compile(const Program& program, const Lookup& lookup) {
  const auto start = std::chrono::steady_clock::now();
  const Compiled compiled = lookup.compiler->compile(program);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  ++compiles_;
  compile_seconds_ += time.count();

  const Log& log = settings_.log;
  const std::string compiler = lookup.compiler->version();
  log.write(LogLevel::info, "compiled {} for {} in {:.2f} s", program.entry, program.target.name(),
            time.count());
  if (compiled.spilled_bytes > 0 || compiled.serialised) {
    log.write(LogLevel::warn, "{} is right but slower than it should be, as {} compiled it:\n{}",
              program.entry, compiler, compiled.log);
  }

  Kernel kernel{compiled.binary, true, std::nullopt};
  try {
    cache_.store({.key = lookup.query.key,
                  .variant = lookup.compiler->build_id(),
                  .least_driver = compiled.least_driver,
                  .name = program.entry,
                  .target = program.target.name(),
                  .compiler = compiler,
                  .binary = compiled.binary});
  } catch (const Error& error) {
    kernel.unsaved = error;
    if (!warned_unsaved_.exchange(true)) {
      log.write(LogLevel::warn, "kernels are kept in memory only. {}", error.what());
    }
  }
  return kernel;
}

}  // namespace attnjit
