// What the Python package calls to describe and launch a call. The package ships with its own copy
// of the library, so the attnjit_python_ functions are no part of the C ABI, and may change in any
// release. These are entered with the GIL.
#include <array>
#include <concepts>

#include "abi/mods.hpp"
#include "python/arguments.hpp"
#include "runtime/c_api.hpp"
#include "spec/checks.hpp"

namespace attnjit::python {
namespace {

constexpr int not_plain = -1;

std::intptr_t stream_or_not_plain(std::optional<void*> stream) {
  return stream ? reinterpret_cast<std::intptr_t>(*stream) : not_plain;
}

/// 0 for a call that the query refuses, whose launch then gives the reason.
template <class Checked>
std::size_t needed_workspace(const Engine& engine, const Checked& call, const char* name) {
  try {
    const Target target = Target::parse("target", name);
    if constexpr (std::same_as<Checked, Call>)
      return engine.needed_workspace(call, target);
    else
      return engine.support(call, target).workspace_bytes;
  } catch (const Error&) {
    return 0;
  }
}

/// Returns false, with Python's exception set, if the framework has no memory for it.
bool add_workspace(Call& call, std::size_t bytes, PyObject* new_workspace) {
  const Reference size(PyLong_FromSize_t(bytes));
  const Reference address(PyObject_CallFunctionObjArgs(new_workspace, size.get(), nullptr));
  if (address == nullptr) return false;
  call.workspace = checked_workspace(PyLong_AsVoidPtr(address.get()), bytes);
  return true;
}

/// Lets other threads run, since a call may compile for seconds, or wait for a thread that is in
/// Python's log callback.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

/// A whole call of attention, since a query and a launch through the C ABI would each copy and
/// check it. ctypes is slow over each argument, so they come in one tuple, which `_abi.attend`
/// explains.
class Launch {
 public:
  explicit Launch(PyObject* tuple) : tuple_(tuple) {}

  /// Returns a status or `not_plain`, or leaves a Python exception set.
  int run() {
    Arguments arguments{};
    std::array<attnjit_mod_input, 2 * std::size_t{device::max_mod_inputs}> room;
    const std::optional<void*> found =
        fill_attention(*address<const Reader>(reader), item(places), item(call), arguments, room);
    if (!found) return not_plain;
    void* queue = item(stream) == &_Py_NoneStruct ? *found : address<void>(stream);
    attnjit_runtime& engine = *address<attnjit_runtime>(runtime);

    const attnjit_status status = guarded([&] {
      if (PyObject_IsTrue(item(is_backward)) != 0) {
        BackwardCall checked = BackwardCall::checked(arguments.backward, arguments.forward);
        with_workspace(checked, checked.forward, [&] { engine.backward(checked, queue); });
      } else {
        Call checked = Call::checked(arguments.forward);
        with_workspace(checked, checked, [&] { engine.forward(checked, queue); });
      }
    });
    return has_memory_ ? status : not_plain;
  }

 private:
  enum Item : std::uint8_t {
    runtime,
    is_backward,
    reader,
    places,
    call,
    stream,
    target,
    new_workspace
  };

  PyObject* item(Item index) const { return PyTuple_GetItem(tuple_, index); }

  template <class T>
  T* address(Item index) const {
    return static_cast<T*>(PyLong_AsVoidPtr(item(index)));
  }

  /// `forward` is the part of `checked` that holds the workspace.
  void with_workspace(const auto& checked, Call& forward, auto launch) {
    if (item(target) != &_Py_NoneStruct && forward.workspace.empty()) {
      const std::size_t bytes = needed_workspace(*address<attnjit_runtime>(runtime), checked,
                                                 PyBytes_AsString(item(target)));
      has_memory_ = bytes == 0 || add_workspace(forward, bytes, item(new_workspace));
    }
    if (!has_memory_) return;
    const WithoutGil released;
    launch();
  }

  PyObject* tuple_;
  bool has_memory_ = true;
};

}  // namespace

extern "C" {

ATTNJIT_API std::intptr_t attnjit_python_fill(const Reader* reader, PyObject* places,
                                              PyObject* values, void* args) {
  return stream_or_not_plain(fill(*reader, places, values, args));
}

ATTNJIT_API std::intptr_t attnjit_python_fill_attention(const Reader* reader, PyObject* places,
                                                        PyObject* call, Arguments* arguments,
                                                        attnjit_mod_input* room,
                                                        std::size_t count) {
  return stream_or_not_plain(fill_attention(*reader, places, call, *arguments, {room, count}));
}

ATTNJIT_API int attnjit_python_attend(PyObject* tuple) { return Launch(tuple).run(); }

}  // extern "C"
}  // namespace attnjit::python
