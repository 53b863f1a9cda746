// Tells Python the parameters of a kernel. They become the template arguments of a variable, whose
// mangled name NVRTC reports, so that the compiler resolves aliases, macros and templates.
#ifndef RESTRIDE_DETAIL_SIGNATURE_HPP_
#define RESTRIDE_DETAIL_SIGNATURE_HPP_

#include "../dtype.hpp"
#include "../view.hpp"

namespace restride::detail {

// One flat list, as a mangled name abbreviates a repeated type but never a repeated number.
// restride/_jit/parameters.py reads eight numbers for each parameter.
template <int... Values>
struct numbers {};

enum passed_as { kValue, kView, kPointer };

template <class Element, bool Known = has_dtype<Element>::value>
struct dtype_or_zeros : dtype_is<0, 0, 0> {};
template <class Element>
struct dtype_or_zeros<Element, true> : dtype_of<Element> {};

template <int PassedAs, int Rank, class Element, int Writable = 1>
struct describe {
  using Dtype = dtype_or_zeros<Element>;
  using type = numbers<PassedAs, Rank, Writable, Dtype::value.code, Dtype::value.bits,
                       Dtype::value.lanes, sizeof(Element), alignof(Element)>;
};
template <int Writable>
struct describe<kPointer, 0, void, Writable> {
  using type = numbers<kPointer, 0, Writable, 0, 0, 0, 0, 1>;
};
template <int PassedAs, int Rank, class Element, int Writable>
struct describe<PassedAs, Rank, const Element, Writable> : describe<PassedAs, Rank, Element, 0> {};
template <int PassedAs, int Rank, class Element, int Writable>
struct describe<PassedAs, Rank, volatile Element, Writable> : describe<PassedAs, Rank, Element> {};
template <int PassedAs, int Rank, class Element, int Writable>
struct describe<PassedAs, Rank, const volatile Element, Writable>
    : describe<PassedAs, Rank, Element, 0> {};

template <class Value>
struct classify : describe<kValue, 0, Value> {};
template <class Element, int Rank>
struct classify<view<Element, Rank>> : describe<kView, Rank, Element> {};
template <class Element>
struct classify<Element*> : describe<kPointer, 0, Element> {};
template <class Element>
struct classify<Element* __restrict__> : describe<kPointer, 0, Element> {};
template <class Value>
struct classify<Value&> : classify<Value*> {
  static_assert(sizeof(Value) == 0, "restride: a kernel cannot take a reference. Drop the &");
};

template <class Joined, class... Rest>
struct join {
  using type = Joined;
};
template <int... Joined, int... Next, class... Rest>
struct join<numbers<Joined...>, numbers<Next...>, Rest...>
    : join<numbers<Joined..., Next...>, Rest...> {};

template <class Function>
struct parameters_of {
  static_assert(sizeof(Function) == 0, "restride: the name is not that of a __global__ function");
};
template <class... Parameters>
struct parameters_of<void (*)(Parameters...)>
    : join<numbers<>, typename classify<Parameters>::type...> {};
template <class... Parameters>
struct parameters_of<void (*)(Parameters...) noexcept> : parameters_of<void (*)(Parameters...)> {};

template <class Numbers>
__device__ char signature;

}  // namespace restride::detail

#endif  // RESTRIDE_DETAIL_SIGNATURE_HPP_
