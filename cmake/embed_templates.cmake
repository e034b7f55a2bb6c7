# Writes OUTPUT, a C++ source that holds every header under ROOT.
file(GLOB_RECURSE names RELATIVE "${ROOT}" "${ROOT}/*.hpp")
list(SORT names)
set(entries "")
foreach(name IN LISTS names)
  file(READ "${ROOT}/${name}" text)
  string(APPEND entries "    {\"${name}\", R\"template(${text})template\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"codegen/templates.hpp\"

std::span<const attnjit::Header> attnjit::embedded_templates() {
  static constexpr Header headers[] = {
${entries}  };
  return headers;
}
")
