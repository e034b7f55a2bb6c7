// The parts of XLA's foreign function interface that we use, so that the build needs no jaxlib.
// tests/python/test_jax_interface.py holds them to XLA's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace attnjit::xla {

/// Nothing here is younger than this version, and XLA takes handlers of older ones than its own.
inline constexpr int api_major = 0;
inline constexpr int api_minor = 1;

inline constexpr int metadata_extension = 1;
inline constexpr int array_attribute = 1;
inline constexpr int invalid_argument = 3;
inline constexpr int internal_error = 13;

struct Extension {
  std::size_t size;
  int type;
  Extension* next;
};

struct Version {
  std::size_t size;
  Extension* extension;
  int major, minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct ErrorArgs {
  std::size_t size;
  Extension* extension;
  const char* message;
  int code;
};

struct StreamArgs {
  std::size_t size;
  Extension* extension;
  void* context;
  void* stream;
};

/// Each function returns an error, or null.
struct Api {
  std::size_t size;
  Extension* extension;
  Version version;
  const void* internal;
  void* (*create_error)(ErrorArgs* args);
  void* unused[3];  // NOLINT(modernize-avoid-c-arrays)
  void* (*get_stream)(StreamArgs* args);
};

struct Buffer {
  std::size_t size;
  Extension* extension;
  int dtype;
  void* data;
};

/// A call's arguments, or its results.
struct Buffers {
  std::size_t size;
  Extension* extension;
  std::int64_t count;
  int* types;
  Buffer** items;
};

struct Name {
  const char* text;
  std::size_t length;
};

struct Array {
  int dtype;
  std::size_t count;
  void* data;
};

struct Attributes {
  std::size_t size;
  Extension* extension;
  std::int64_t count;
  int* types;
  Name** names;
  void** items;
};

struct CallFrame {
  std::size_t size;
  Extension* extension;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments;
  Buffers results;
  Attributes attributes;
};

}  // namespace attnjit::xla
