#include "spec/mod_spec.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "abi/mods.hpp"
#include "support/hash.hpp"

namespace attnjit {
namespace {

constexpr std::size_t max_source_bytes = 1 << 16;
constexpr std::size_t max_name_bytes = 1024;
constexpr std::array<std::string_view, 8> own_names{"score", "batch",    "head",  "query",
                                                    "key",   "position", "q_len", "kv_len"};

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_in_names(char c) { return is_letter(c) || c == '_' || (c >= '0' && c <= '9'); }

bool is_identifier(std::string_view name) {
  return !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, is_in_names);
}

}  // namespace

ModInputType ModInputType::parse(std::string_view field, std::string_view declaration) {
  const std::string_view trimmed = declaration.substr(0, declaration.find_last_not_of(' ') + 1);
  const std::size_t name_begin = trimmed.find_last_of(" ]") + 1;
  std::string wanted = normalised(trimmed.substr(0, name_begin));
  std::erase(wanted, ' ');
  const std::string element = wanted.substr(0, wanted.find('['));
  if (const auto dtype =
          dtype_names.find(element) ? dtype_names.find(element) : integer_names.find(element)) {
    ModInputType type{std::string(trimmed.substr(name_begin)), *dtype,
                      static_cast<int>(std::ranges::count(wanted, ':'))};
    if (type.text().substr(dtype_name(*dtype).size()) == wanted.substr(element.size())) return type;
  }
  refuse(
      field, in_quotes(declaration),
      R"(write a dtype, a colon for each axis, and a name, as in "fp32 cap" or "int32[:,:] ids")");
}

std::string ModInputType::text() const {
  if (rank == 0) return std::string(dtype_name(dtype));
  return fmt::format("{}[{}]", dtype_name(dtype), fmt::join(std::string(rank, ':'), ","));
}

std::size_t find_name(const std::string& source, std::string_view name, std::size_t from) {
  std::size_t at = source.find(name, from);
  while (at != std::string::npos &&
         ((at > 0 && is_in_names(source[at - 1])) || is_in_names(source[at + name.size()])))
    at = source.find(name, at + 1);
  return at;
}

bool ModSpec::mask_names_head() const { return find_name(mask, "head") != std::string::npos; }

std::vector<DerivativeStatement> ModSpec::statements() const {
  constexpr std::string_view call = ".derivative(";
  std::vector<DerivativeStatement> all;
  for (std::size_t dot = 0; (dot = derivative.find(call, dot)) != std::string::npos; ++dot) {
    std::size_t begin = dot;
    while (begin > 0 && is_in_names(derivative[begin - 1])) --begin;
    const std::string_view name = std::string_view(derivative).substr(begin, dot - begin);
    const auto input = std::ranges::find(inputs, name, &ModInputType::name);
    if (input != inputs.end())
      all.push_back({dot + call.size(), static_cast<std::size_t>(input - inputs.begin())});
  }
  return all;
}

std::size_t ModSpec::add_input(std::string_view field, ModInputType input) {
  const auto refuse_name = [&](std::string_view remedy) {
    refuse(field, "named " + in_quotes(input.name), remedy);
  };
  if (empty()) refuse(field, "given", "pass it only with the score_mod or mask_mod that reads it");
  if (!is_identifier(input.name)) refuse_name("use a letter, then letters, digits and underscores");
  if (input.name.size() > max_name_bytes)
    refuse_name(fmt::format("use at most {} characters", max_name_bytes));
  if (std::ranges::find(own_names, input.name) != own_names.end())
    refuse_name(fmt::format("use a name other than a mod's own: {}", fmt::join(own_names, ", ")));
  if (input.rank > device::max_mod_rank)
    refuse(field, input.text(), fmt::format("pass at most {} axes", device::max_mod_rank));
  if (input.rank == 0 && input.dtype != DType::fp32 && input.dtype != DType::int32)
    refuse(field, fmt::format("a number in {}", input.text()), "make it fp32 or int32");
  if (is_quantised(input.dtype))
    refuse(field, input.text(), "pass a float, int32, int64, uint8 or bool tensor");
  if (inputs.size() == device::max_mod_inputs)
    refuse(field, "one too many", fmt::format("pass at most {} inputs", device::max_mod_inputs));
  const auto place = std::ranges::lower_bound(inputs, input.name, {}, &ModInputType::name);
  if (place != inputs.end() && place->name == input.name)
    refuse_name("give each input its own name");
  const std::size_t index = place - inputs.begin();
  inputs.insert(place, std::move(input));
  return index;
}

std::string checked_mod_source(std::string_view field, std::string_view source) {
  if (source.size() > max_source_bytes || source.find('\0') != std::string_view::npos)
    refuse(field, fmt::format("{} bytes", source.size()), "pass at most 64 KiB of text");
  if (source.find("return") == std::string_view::npos) {
    refuse(field, in_quotes(source),
           R"(pass the body of a function, such as "return score / 2;" or "return key <= query;")");
  }
  return std::string(source);
}

Json ModSpec::json() const {
  Json keys = Json::object();
  if (!score.empty()) keys["score_mod"] = score;
  if (!derivative.empty()) keys["score_mod_derivative"] = derivative;
  if (!mask.empty()) keys["mask_mod"] = mask;
  for (const ModInputType& input : inputs)
    keys["mod_inputs"].push_back(input.text() + " " + input.name);
  return keys;
}

std::string ModSpec::digest() const { return Digest::of(one_line(json())).hex(); }

}  // namespace attnjit
