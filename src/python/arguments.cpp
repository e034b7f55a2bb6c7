#include "python/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "spec/dtype.hpp"
#include "spec/view.hpp"

namespace attnjit::python {
namespace {

/// Where one keyword goes in the struct, as _call.py packs it. Fields are offsets, or -1 for none.
struct Place {
  enum class Kind : std::uint8_t {
    tensor,
    flag,
    integer,
    fp32,
    fp64,
    pair,
    text,
    inputs,
    memory,
    dtype,
    heads_first
  };
  Kind kind;
  bool may_be_scalar;
  std::int32_t least;  ///< The least integer that is plain.
  std::int32_t field, second_field;
  std::int32_t array_field;  ///< Takes the value instead, if that is a tensor.
  std::int32_t marker;       ///< Is set to 1.
};

/// The value keeps its type alive.
const void* type_of(PyObject* value) {
  PyObject* type = PyObject_Type(value);
  Py_DecRef(type);
  return type;
}

/// `result` is a new reference, or null if the call that made it failed.
bool is_false(PyObject* result) {
  return result != nullptr && PyObject_IsTrue(Reference(result).get()) == 0;
}

std::optional<double> read_number(PyObject* value) {
  const void* type = type_of(value);
  if (type != &PyFloat_Type && type != &PyLong_Type) return std::nullopt;
  const double number = PyFloat_AsDouble(value);  // An int may overflow.
  return PyErr_Occurred() == nullptr ? std::optional(number) : std::nullopt;
}

/// The text lives as long as the str. It is null if the value is not plain.
const char* read_text(PyObject* value) {
  if (type_of(value) != &PyUnicode_Type) return nullptr;
  ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value, &size);
  return text != nullptr && std::cmp_equal(std::strlen(text), size) ? text : nullptr;
}

/// Each function returns whether the value was plain.
class Filler {
 public:
  Filler(const Reader& reader, void* args, std::span<attnjit_mod_input> room = {})
      : reader_(reader), args_(static_cast<char*>(args)), room_(room) {}

  bool set_all(PyObject* places, PyObject* values) {
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (ssize_t at = 0; PyDict_Next(values, &at, &name, &value) != 0;) {
      if (value == &_Py_NoneStruct) continue;
      PyObject* packed = PyDict_GetItem(places, name);
      if (packed == nullptr) return false;
      Place place{};
      std::memcpy(&place, PyBytes_AsString(packed), sizeof place);
      store<std::int32_t>(place.marker, 1);
      if (!set(place, value)) return false;
    }
    return true;
  }

  void* stream() const { return stream_; }
  bool heads_first() const { return heads_first_; }

 private:
  bool set(const Place& place, PyObject* value) {
    const void* type = type_of(value);
    if (place.array_field >= 0 && type != &PyLong_Type && type != &PyFloat_Type)
      return read_tensor(value, type, at<attnjit_tensor>(place.array_field), place.may_be_scalar);
    switch (place.kind) {
      case Place::Kind::tensor:
        return false;
      case Place::Kind::flag:
        return type == &PyBool_Type && store<std::int32_t>(place.field, PyObject_IsTrue(value));
      case Place::Kind::integer:
        return set_integer(place.field, value, place.least);
      case Place::Kind::fp32:
        // Where the number stands for a tensor, the library would take 0 for none.
        return set_number<float>(place.field, value) &&
               (place.array_field < 0 || at<float>(place.field) != 0);
      case Place::Kind::fp64:
        return set_number<double>(place.field, value);
      case Place::Kind::pair:
        return (type == &PyTuple_Type || type == &PyList_Type) && PySequence_Size(value) == 2 &&
               set_integer(place.field, Reference(PySequence_GetItem(value, 0)).get(),
                           place.least) &&
               set_integer(place.second_field, Reference(PySequence_GetItem(value, 1)).get(),
                           place.least);
      case Place::Kind::text: {
        const char* text = read_text(value);
        return text != nullptr && store(place.field, text);
      }
      case Place::Kind::inputs:
        return type == &PyDict_Type && store(place.field, room_.data()) &&
               set_mod_inputs(value, at<std::size_t>(place.second_field));
      case Place::Kind::memory:
        return set_memory(place, value, type);
      case Place::Kind::heads_first:
        heads_first_ = true;
        break;
      case Place::Kind::dtype:  // The package has already made the output.
        break;
    }
    return true;
  }

  bool set_integer(std::int32_t field, PyObject* value, std::int32_t least) {
    if (value == nullptr || type_of(value) != &PyLong_Type) return false;
    int overflow = 0;
    const long long whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0 && whole >= least && std::in_range<std::int32_t>(whole) &&
           store(field, static_cast<std::int32_t>(whole));
  }

  template <class T>
  bool set_number(std::int32_t field, PyObject* value) {
    const std::optional<double> number = read_number(value);
    return number && store(field, static_cast<T>(*number));
  }

  /// A contiguous tensor, as its address and its bytes.
  bool set_memory(const Place& place, PyObject* value, const void* type) {
    attnjit_tensor tensor{};
    if (!read_tensor(value, type, tensor, false)) return false;
    std::int64_t elements = 1;
    bool is_contiguous = true;
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      is_contiguous &= tensor.shape[axis] == 1 || tensor.strides[axis] == elements;
      elements *= tensor.shape[axis];
    }
    if (elements == 0) return true;
    const std::size_t bytes = elements * element_bytes(static_cast<DType>(tensor.dtype));
    return is_contiguous && store(place.field, tensor.data) && store(place.second_field, bytes);
  }

  /// Those beyond the room are only counted, and the library then refuses their count.
  bool set_mod_inputs(PyObject* values, std::size_t& count) {
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (ssize_t at = 0; PyDict_Next(values, &at, &name, &value) != 0;) {
      if (++count > room_.size()) continue;
      attnjit_mod_input& input = room_[count - 1] = {};
      input.name = read_text(name);
      if (input.name == nullptr) return false;
      const void* type = type_of(value);
      if (const std::optional<double> number = read_number(value)) {
        input.tensor.dtype = type == &PyFloat_Type ? ATTNJIT_FP32 : ATTNJIT_INT32;
        input.number = *number;
      } else if (!read_tensor(value, type, input.tensor, false)) {
        return false;
      }
    }
    room_ = room_.subspan(std::min(count, room_.size()));
    return true;
  }

  bool read_tensor(PyObject* value, const void* type, attnjit_tensor& field, bool may_be_scalar) {
    if (type == reader_.already_read) {
      std::memcpy(&field, PyBytes_AsString(value), sizeof field);
      return true;
    }
    // A subclass may answer for its shape and address in Python, where the table does not look.
    if (type != reader_.tensor_type && type != reader_.parameter_type) return false;
    if (!is_false(PyObject_CallFunctionObjArgs(reader_.is_neg, value, nullptr))) return false;
    if (reader_.barred_attribute != nullptr &&
        !is_false(PyObject_GetAttr(value, reader_.barred_attribute)))
      return false;

    const dlpack::ExchangeTable& table = *reader_.table;
    dlpack::Tensor tensor{};
    if (table.major != dlpack::major_version || table.dltensor_from_py_object_no_sync == nullptr ||
        table.dltensor_from_py_object_no_sync(value, &tensor) != 0 ||
        tensor.device.device_type != reader_.device_type ||
        !dlpack::attnjit_python_read_dltensor(&tensor, &field, may_be_scalar))
      return false;
    return std::exchange(has_stream_, true) ||
           table.current_work_stream(reader_.device_type, tensor.device.device_id, &stream_) == 0;
  }

  template <class T>
  T& at(std::int32_t offset) {
    return *reinterpret_cast<T*>(args_ + offset);
  }

  template <class T>
  bool store(std::int32_t offset, T value) {
    if (offset >= 0) at<T>(offset) = value;
    return true;
  }

  const Reader& reader_;
  char* args_;
  std::span<attnjit_mod_input> room_;
  bool heads_first_ = false;
  bool has_stream_ = false;
  void* stream_ = nullptr;
};

/// The package will meet the same exception again, and can then say which argument caused it.
std::nullopt_t give_up() {
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

std::optional<void*> fill(const Reader& reader, PyObject* places, PyObject* values, void* args) {
  Filler filler(reader, args);
  if (!filler.set_all(places, values)) return give_up();
  return filler.stream();
}

std::optional<void*> fill_attention(const Reader& reader, PyObject* places, PyObject* call,
                                    Arguments& arguments, std::span<attnjit_mod_input> room) {
  constexpr int not_given = -1;
  auto& [args, backward] = arguments;
  args.size = sizeof args;
  backward.size = sizeof backward;
  backward.forward = &args;
  args.rotary_interleaved = not_given;
  Filler filler(reader, &arguments, room);
  if (!filler.set_all(places, call)) return give_up();

  // FlashAttention interleaves by default. It takes a negative softcap for none, and likewise a
  // side of the window that is negative or longer than any sequence.
  if (args.rotary_interleaved == not_given)
    args.rotary_interleaved = args.rotary_cos.rank > 0 ? 1 : 0;
  args.softcap = std::max(args.softcap, 0.F);  // It keeps a NaN, which is then refused.
  for (std::int32_t* side : {&args.window_left, &args.window_right}) {
    if (*side < 0 || *side >= View::max_extent) *side = -1;
  }
  if (filler.heads_first()) {
    for (attnjit_tensor* tensor : {&args.q, &args.k, &args.v, &args.out, &backward.d_out,
                                   &backward.d_q, &backward.d_k, &backward.d_v}) {
      const int heads = tensor->rank == 3 ? 0 : 1;  // A ragged tensor has no batch axis.
      std::swap(tensor->shape[heads], tensor->shape[heads + 1]);
      std::swap(tensor->strides[heads], tensor->strides[heads + 1]);
    }
  }
  return filler.stream();
}

}  // namespace attnjit::python
