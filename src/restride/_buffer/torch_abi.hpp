// The few parts of torch's C++ objects that restride reads. torch promises none of this, so
// torch_facts.pyx first checks it against what torch's Python methods answer.
#pragma once

#include <Python.h>

#include <cstdint>

#include "_cpu/native/compiler.hpp"

namespace restride::torch {

// The start of a c10::StorageImpl.
struct StorageHead {
  void* methods;
  uint64_t references;
  uintptr_t address;
  uintptr_t owner[2];  // a context and its deleter, in the order that the C++ library likes
  uint64_t device;
  int64_t nbytes;
  unsigned char nbytes_is_symbolic, is_resizable;
};

// The start of a c10::TensorImpl.
struct TensorHead {
  void* methods;
  uint64_t references;
  const StorageHead* storage;
};

// The at::Tensor or c10::Storage within its Python object, which is one pointer to a head.
inline const void* handle_of(PyObject* object) { return object + 1; }

inline const TensorHead* tensor_head(PyObject* tensor) {
  return *static_cast<const TensorHead* const*>(handle_of(tensor));
}

inline const StorageHead* storage_head(PyObject* storage) {
  return *static_cast<const StorageHead* const*>(handle_of(storage));
}

// False if the function at that address throws.
template <class... Arguments>
bool succeeds(uintptr_t function, Arguments... arguments) noexcept {
  try {
    reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
    return true;
  } catch (...) {
    return false;
  }
}

// Only a hint, so any address will do.
inline void fetch(const void* start, int lines) {
  for (int line = 0; line < lines; ++line)
    RESTRIDE_PREFETCH(reinterpret_cast<const char*>(uintptr_t(start) + 64 * line));
}

// Calls a method on what is known to be a tensor, without checking that again.
inline PyObject* ask(PyObject* method, PyObject* tensor) {
  if (Py_IS_TYPE(method, &PyMethodDescr_Type)) {
    const PyMethodDef* found = reinterpret_cast<PyMethodDescrObject*>(method)->d_method;
    if (found->ml_flags == METH_NOARGS) return found->ml_meth(tensor, nullptr);
  }
  return PyObject_CallOneArg(method, tensor);
}

}  // namespace restride::torch
