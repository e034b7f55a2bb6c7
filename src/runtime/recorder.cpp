#include "runtime/recorder.hpp"

#include <set>

#include <nlohmann/json.hpp>

#include "spec/call.hpp"
#include "support/file_lock.hpp"
#include "support/user_file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

struct Recording {
  std::set<Target> targets;
  std::set<Spec> specs;
  Workloads workloads;
};

/// The cheapest entry there is. It stands in until a run has one of its own, since a deployment
/// needs one to cover append_kv and merge_states.
Spec placeholder() { return {.dtype = DType::fp32, .head_dim = 1, .v_head_dim = 1}; }

Recording read_recording(const fs::path& path) {
  const std::string text = read_to_rewrite(path, Deployment::max_file_bytes);
  if (text.empty()) return {};
  // Strict JSON has no comments.
  if (nlohmann::json::accept(text)) {
    const Deployment file = Deployment::parse(text, path);
    const nlohmann::json keys = nlohmann::json::parse(text);
    Recording recording{{file.targets.begin(), file.targets.end()},
                        {file.specs.begin(), file.specs.end()},
                        file.workloads};
    // The shapes of a backward entry go under its forward one.
    for (const auto& entry : file.workloads) recording.specs.insert(entry.first);
    if (keys.size() == keys.count("version") + keys.count("targets") + keys.count("attention"))
      return recording;
  }
  fail(ErrorCode::invalid_config, "the file to record in", path.string(),
       "name another, since this one holds more than a recording, and that would be lost");
}

std::string as_text(const Recording& recording) {
  Json file{{"version", Deployment::format_version},
            {"targets", Json::array()},
            {"attention", Json::array()}};
  for (const Target target : recording.targets) file["targets"].push_back(target.name());
  for (const Spec& spec : recording.specs) {
    Json& entry = file["attention"].emplace_back(config_json(spec));
    const auto found = recording.workloads.find(spec);
    if (found == recording.workloads.end()) continue;
    for (const Workload& workload : found->second) entry["shapes"].push_back(workload.json());
  }
  return file_text(file);
}

}  // namespace

Recorder::Recorder(const fs::path& path, const Log& log) : path_(follow_links(path)), log_(log) {
  merge_into_file(std::nullopt);
}

void Recorder::add(const Call* call, Target target) {
  Use use{{}, target, {}};
  Use bucket = use;
  if (call != nullptr) bucket.spec = use.spec = call->spec;
  if (call != nullptr && !call->spec.backward && !call->batch_invariant && !call->out.empty())
    bucket.workload = use.workload.emplace(Workload::of(*call)).bucket();
  seen_.get(bucket, [&] {
    try {
      merge_into_file(use);
    } catch (const Error& error) {
      log_.warn(fmt::format("the recording lacks {}. {}",
                            config_entry(use.spec.value_or(placeholder())), error.what()));
    }
    return true;
  });
}

void Recorder::merge_into_file(const std::optional<Use>& use) const {
  const FileLock lock = FileLock::beside(path_);
  Recording recording = read_recording(path_);
  if (use) {
    const auto& [spec, target, workload] = *use;
    recording.targets.insert(target);
    // An entry that has shapes is a real call's, even if it looks like the placeholder.
    if (spec && recording.specs == std::set{placeholder()} && recording.workloads.empty())
      recording.specs.clear();
    if (spec || recording.specs.empty()) recording.specs.insert(spec.value_or(placeholder()));
    // Shapes serve only tuning, so they leave most of the file to the entries.
    if (spec && workload && as_text(recording).size() < Deployment::max_file_bytes / 4) {
      std::vector<Workload>& known = recording.workloads[*spec];
      if (known.size() < Workload::most_for_a_spec) add_if_new(known, *workload);
    }
  }
  const std::string text = as_text(recording);
  if (text.size() > Deployment::max_file_bytes)
    fail(ErrorCode::io_failed, path_.string(), "full", "record fewer mods in one file");
  rewrite_file(path_, text);
}

}  // namespace attnjit
