#include "runtime/kernel_store.hpp"

#include <chrono>

#include "backend/driver.hpp"
#include "codegen/program.hpp"
#include "runtime/miss.hpp"
#include "support/hash.hpp"
#include "support/version.hpp"

namespace attnjit {
namespace {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

KernelOrigin origin_of(const std::filesystem::path& layer, const CacheEntry& entry) {
  return {layer, entry.compiler, entry.least_driver,
          driver_name(Target::named(entry.target).value_or(Target{}))};
}

}  // namespace

/// One kernel on its way.
struct KernelStore::Request {
  Stopwatch age;
  Program program;
  CompilerWanted wanted;
  CacheQuery query;
  std::unique_ptr<Compiler> compiler;  ///< Null where compiling is forbidden or impossible.
  std::optional<Error> no_compiler;    ///< Why it is impossible.
  CacheFinding finding;                ///< Of the latest look.
  std::optional<Error> fault;
  bool missed = false;

  std::string variant() const { return query.variant.value_or(""); }

  std::string name() const {
    return fmt::format("{} for {}", program.entry, program.target.name());
  }
};

std::string cache_key(const Program& program) {
  Digest key = Digest::of(program.headers.digest).then(program.target.name()).then(program.source);
  for (const std::string& option : program.options) key = key.then(option);
  return key.hex();
}

KernelStore::Request KernelStore::request_for(const Traits& traits,
                                              std::optional<int> driver) const {
  Request request;
  request.program = generate(traits);
  request.query = {cache_key(request.program), std::nullopt, driver};
  request.wanted = {traits.target, driver, settings_.compiler_place(traits.target)};
  if (settings_.compile == CompilePolicy::forbid) return request;
  // A hit under a compiler's variant shows that it has the target, so a guess will do for the first
  // look, unless the compiler must be loaded anyway.
  choose_compiler(request, needs_least_driver(request) ? find_compiler : guess_compiler);
  return request;
}

/// An older compiler is chosen to serve older drivers, which a read-only layer must not undo.
bool KernelStore::needs_least_driver(const Request& request) const {
  return !request.wanted.driver && !settings_.cache.read_only.empty();
}

void KernelStore::choose_compiler(Request& request, CompilerSearch search) const {
  try {
    auto compiler = search(request.wanted);
    if (needs_least_driver(request)) request.query.driver = compiler->least_driver();
    request.query.variant = compiler->build_id();
    request.compiler = std::move(compiler);
  } catch (const Error& error) {
    request.no_compiler = error;
  }
}

/// After a miss. Returns whether the guess was wrong, so that another look may hit.
bool KernelStore::correct_guess(Request& request) const {
  if (!request.compiler) return false;
  const std::string guess = request.variant();
  choose_compiler(request, find_compiler);
  return request.variant() != guess;
}

std::optional<KernelOrigin> KernelStore::locate(const Traits& traits, bool counts_as_use) const {
  Request request = request_for(traits, std::nullopt);
  request.query.counts_as_use = counts_as_use;
  CacheFinding finding = cache_.find(request.query);
  if (!finding.entry && correct_guess(request)) finding = cache_.find(request.query);
  if (!finding.entry) return std::nullopt;
  return origin_of(finding.layer, *finding.entry);
}

const Kernel& KernelStore::get(const Traits& traits, std::optional<int> driver) {
  return kernels_.get(traits, [&]() -> Kernel {
    Request request = request_for(traits, driver);
    request.query.counts_as_use = settings_.compile == CompilePolicy::allow;
    if (auto kernel = read(request)) return std::move(*kernel);
    if (correct_guess(request)) {
      if (auto kernel = read(request)) return std::move(*kernel);
    }
    if (request.compiler) {
      try {
        return read_or_compile(request);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::compiler_unavailable) throw;
        request.no_compiler = error;
      }
      // A compiler that proves unusable is no compiler: then any variant will do.
      request.query.variant.reset();
      request.query.driver = driver;
      if (auto kernel = read(request)) return std::move(*kernel);
    }
    report_miss(request);
    throw explain_miss(traits, driver, request.finding, request.no_compiler, settings_);
  });
}

std::optional<Kernel> KernelStore::read(Request& request) {
  CacheFinding finding = cache_.find(request.query);
  if (finding.fault && !request.finding.fault) report_fault(request, *finding.fault);
  if (finding.damage && !request.finding.damage) report_fault(request, *finding.damage);
  if (finding.fault) request.fault = finding.fault;
  request.finding = std::move(finding);
  std::optional<CacheEntry>& entry = request.finding.entry;
  if (!entry) return std::nullopt;
  const KernelOrigin origin = origin_of(request.finding.layer, *entry);
  ++disk_hits_;
  settings_.log.write({EventKind::hit, fmt::format("read {} from the cache", request.name()),
                       request.program.entry, request.age.seconds()});
  return Kernel{std::move(entry->binary), origin, false, std::nullopt};
}

Kernel KernelStore::read_or_compile(Request& request) {
  // Loading the compiler comes first, so that nobody waits for a lock only to find it unusable.
  request.compiler->version();
  const auto right_to_compile = claim(request);
  if (auto kernel = read(request)) return std::move(*kernel);
  report_miss(request);
  return compile(request);
}

/// Null if the cache fails.
std::unique_ptr<Claim> KernelStore::claim(Request& request) {
  const Stopwatch wait;
  try {
    auto claim = cache_.claim(request.query.key, request.variant());
    wait_seconds_ += wait.seconds();
    if (!claim->is_exclusive()) {
      settings_.log.warn(fmt::format("gave up after {:.0f} s of waiting for another to compile {}, "
                                     "which it began too long ago",
                                     wait.seconds(), request.name()),
                         request.program.entry);
    }
    return claim;
  } catch (const Error& error) {
    report_fault(request, request.fault.emplace(error));
    return nullptr;
  }
}

Kernel KernelStore::compile(Request& request) {
  const Program& program = request.program;
  const Stopwatch time;
  const Compiled compiled = request.compiler->compile(program);
  const double seconds = time.seconds();
  ++compiles_;
  compile_seconds_ += seconds;

  const CacheEntry entry{.key = request.query.key,
                         .variant = request.variant(),
                         .least_driver = compiled.least_driver,
                         .name = program.entry,
                         .target = program.target.name(),
                         .compiler = request.compiler->version(),
                         .binary = compiled.binary,
                         .version = ATTNJIT_VERSION,
                         .sources = std::string(source_digest())};
  store(request, entry);
  settings_.log.write({EventKind::compiled,
                       fmt::format("compiled {} in {:.2f} s", request.name(), seconds),
                       program.entry, seconds});
  // A few words that wait outside the main loop cost nothing that a user could notice.
  if (compiled.spilled_bytes > 32 || compiled.serialised) {
    settings_.log.warn(
        fmt::format("{} is right but slower than it should be, as {} compiled it:\n{}",
                    program.entry, entry.compiler, compiled.log),
        program.entry);
  }
  return {compiled.binary,
          origin_of(settings_.cache.writable, entry),
          true,
          request.fault,
          compiled.spilled_bytes,
          compiled.serialised};
}

void KernelStore::store(Request& request, const CacheEntry& entry) {
  try {
    cache_.store(entry);
  } catch (const Error& error) {
    report_fault(request, request.fault.emplace(error));
    return;
  }
  try {
    const Removal removal = cache_.keep_to_limit();
    evictions_ += removal.entries;
    if (!removal.failures.empty()) report_fault(request, removal.failures.front());
  } catch (const Error& error) {
    report_fault(request, error);
  }
}

void KernelStore::report_miss(Request& request) {
  if (std::exchange(request.missed, true)) return;
  ++misses_;
  std::string message = fmt::format("{} is not in the cache", request.name());
  if (const auto other = cache_.find({request.query.key, {}, {}}).entry)
    message += fmt::format(", except from another compiler, {}", other->compiler);
  settings_.log.write({EventKind::miss, message, request.program.entry});
}

void KernelStore::report_fault(const Request& request, const Error& fault) {
  if (cache_errors_++ > 0) return;
  settings_.log.warn(fmt::format("{}. Kernels that the cache cannot supply or keep live in memory "
                                 "only, and its later errors are only counted.",
                                 fault.what()),
                     request.program.entry);
}

Stats KernelStore::stats() const {
  return {compiles_,     disk_hits_, compile_seconds_, misses_,
          cache_errors_, evictions_, wait_seconds_};
}

}  // namespace attnjit
