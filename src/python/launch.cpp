// What the Python package calls to describe and launch a call. The package ships with its own copy
// of the library, so the attnjit_python_ functions are no part of the C ABI, and may change in any
// release. These are entered with the GIL.
#include <array>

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
std::size_t needed_workspace(const Engine& engine, const Call& call, const char* target) {
  try {
    return engine.needed_workspace(call, Target::parse("target", target));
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

}  // namespace

extern "C" {

ATTNJIT_API std::intptr_t attnjit_python_fill(const Reader* reader, PyObject* places,
                                              PyObject* values, void* args) {
  return stream_or_not_plain(fill(*reader, places, values, args));
}

ATTNJIT_API std::intptr_t attnjit_python_fill_forward(const Reader* reader, PyObject* places,
                                                      PyObject* call, attnjit_forward_args* args,
                                                      attnjit_mod_input* room, std::size_t count) {
  return stream_or_not_plain(fill_forward(*reader, places, call, *args, {room, count}));
}

/// A whole forward call. It returns a status or `not_plain`, or leaves a Python exception set.
/// ctypes is slow over each argument, so they come in one tuple, which `_abi.forward` explains.
ATTNJIT_API int attnjit_python_forward(PyObject* arguments) {
  const auto argument = [&](int index) { return PyTuple_GetItem(arguments, index); };
  auto* runtime = static_cast<attnjit_runtime*>(PyLong_AsVoidPtr(argument(0)));
  const auto& reader = *static_cast<const Reader*>(PyLong_AsVoidPtr(argument(1)));
  PyObject* places = argument(2);
  PyObject* call = argument(3);
  PyObject* given_stream = argument(4);
  PyObject* target = argument(5);
  PyObject* new_workspace = argument(6);

  attnjit_forward_args args{};
  std::array<attnjit_mod_input, device::max_mod_inputs> room;
  const std::optional<void*> found = fill_forward(reader, places, call, args, room);
  if (!found) return not_plain;
  void* stream = given_stream == &_Py_NoneStruct ? *found : PyLong_AsVoidPtr(given_stream);

  // A query and a launch through the C ABI would each copy and check the call.
  bool has_memory = true;
  const attnjit_status status = guarded([&] {
    Call checked = Call::checked(args);
    const bool allocates = target != &_Py_NoneStruct && checked.workspace.empty();
    const std::size_t bytes =
        allocates ? needed_workspace(*runtime, checked, PyBytes_AsString(target)) : 0;
    has_memory = bytes == 0 || add_workspace(checked, bytes, new_workspace);
    if (!has_memory) return;
    const WithoutGil released;
    runtime->forward(checked, stream);
  });
  return has_memory ? status : not_plain;
}

}  // extern "C"
}  // namespace attnjit::python
