// A Python extension that reads any two float32 vectors in place, and returns their outer product
// in memory that C++ owns. It needs no binding library and no dlpack.h.
#include <Python.h>

#include <atomic>
#include <cuda/std/mdspan>
#include <restride/dlpack.hpp>
#include <vector>

namespace {

using Tensor = restride::dlpack_managed_tensor;
using Reference = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

constexpr char kCapsuleName[] = "dltensor_versioned";

struct PythonError {};

// The producer's tensor, valid while this lives. An unconsumed capsule frees it.
struct Borrowed {
  explicit Borrowed(PyObject* array) {
    const Reference method(PyObject_GetAttrString(array, "__dlpack__"), Py_DecRef);
    if (!method) throw PythonError();
    const Reference keywords(Py_BuildValue("{s(ii)}", "max_version", 1, 0), Py_DecRef);
    if (!keywords) throw PythonError();
    capsule.reset(PyObject_VectorcallDict(method.get(), nullptr, 0, keywords.get()));
    if (!capsule) throw PythonError();
    tensor = static_cast<Tensor*>(PyCapsule_GetPointer(capsule.get(), kCapsuleName));
    if (!tensor) throw PythonError();
  }
  Reference capsule{nullptr, Py_DecRef};
  Tensor* tensor;
};

// A consumer that takes over the tensor renames the capsule.
void free_unless_consumed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kCapsuleName)) return;
  auto* tensor = static_cast<Tensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  tensor->deleter(tensor);
}

// The result's memory. Its bookkeeping lets Python see that nothing is copied or leaked.
struct Storage {
  explicit Storage(std::size_t count) : values(count) {
    ++alive;
    newest = values.data();
  }
  ~Storage() { --alive; }

  std::vector<float> values;
  static inline std::atomic<long> alive = 0;
  static inline void* newest = nullptr;
};

auto outer_product(const Tensor& left, const Tensor& right) {
  const auto a = restride::to_mdspan<const float, 1>(left);
  const auto b = restride::to_mdspan<const float, 1>(right);
  if (b.size() != 0 && a.size() > SIZE_MAX / b.size()) throw std::bad_alloc();

  auto storage = std::make_unique<Storage>(a.size() * b.size());
  const cuda::std::mdspan product(storage->values.data(), a.size(), b.size());
  for (std::size_t i = 0; i != a.size(); ++i) {
    for (std::size_t j = 0; j != b.size(); ++j) product(i, j) = a[i] * b[j];
  }
  return restride::to_owning_dlpack(product, std::move(storage));
}

PyObject* outer(PyObject*, PyObject* arguments) {
  PyObject *left, *right;
  if (!PyArg_ParseTuple(arguments, "OO", &left, &right)) return nullptr;
  try {
    const Borrowed a(left), b(right);
    auto result = outer_product(*a.tensor, *b.tensor);
    PyObject* capsule = PyCapsule_New(result.get(), kCapsuleName, free_unless_consumed);
    if (capsule) result.release();
    return capsule;
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  } catch (const std::exception&) {
    return PyErr_NoMemory();
  }
}

PyObject* results_alive(PyObject*, PyObject*) { return PyLong_FromLong(Storage::alive); }
PyObject* newest_address(PyObject*, PyObject*) { return PyLong_FromVoidPtr(Storage::newest); }

PyMethodDef methods[] = {
    {"outer", outer, METH_VARARGS, "The outer product of two vectors, as a DLPack capsule."},
    {"results_alive", results_alive, METH_NOARGS, "How many results are not yet freed."},
    {"newest_address", newest_address, METH_NOARGS, "Where the last result was allocated."},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "outer", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_outer() { return PyModule_Create(&definition); }
