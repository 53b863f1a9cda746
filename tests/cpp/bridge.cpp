// Tests of <restride/dlpack.hpp>. test_cpp_bridge.py defines where DLPACK_HEADER is included, and
// USE_STD_MDSPAN for std::mdspan in place of cuda::std::mdspan.

// clang-format off
#ifdef DLPACK_FIRST
#include DLPACK_HEADER
#endif
#include <restride/dlpack.hpp>
#include DLPACK_HEADER
// clang-format on

#include <array>
#include <complex>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "check.hpp"

#ifdef USE_STD_MDSPAN
namespace md = std;
#else
namespace md = cuda::std;
#endif

using restride::to_dlpack;
using restride::to_mdspan;
using restride::to_owning_dlpack;
using Ints = std::vector<std::int64_t>;
using Extents2 = md::dextents<int, 2>;

// AddressSanitizer calls this for every allocation.
static long allocations = 0;
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { ++allocations; }

struct Rgb {
  unsigned char r, g, b;
};
template <>
struct restride::dtype_of<Rgb> {
  static constexpr dlpack_dtype value{kDLUInt, 8, 3};
};

template <class Mdspan, class... Indices>
auto& at(const Mdspan& array, Indices... indices) {
  return array[md::array<std::int64_t, sizeof...(Indices)>{indices...}];
}

// A tensor over int32 0, 1, 2, ..., written without restride.
struct Source {
  Source(Ints extents, Ints steps, int first = 0) : shape(extents), strides(steps), values(512) {
    std::iota(values.begin(), values.end(), 0);
    tensor.data = values.data();
    tensor.device = {kDLCPU, 0};
    tensor.ndim = static_cast<int>(shape.size());
    tensor.dtype = {kDLInt, 32, 1};
    tensor.shape = shape.data();
    tensor.strides = strides.empty() ? nullptr : strides.data();
    tensor.byte_offset = 4 * first;
  }
  Ints shape, strides;
  std::vector<int> values;
  DLTensor tensor{};
};

Ints shape_of(const DLTensor& t) { return {t.shape, t.shape + t.ndim}; }
Ints strides_of(const DLTensor& t) { return {t.strides, t.strides + t.ndim}; }

void test_own_structs_match_dlpack() {
#define SAME_FIELD(Ours, Theirs, field)                                       \
  static_assert(offsetof(restride::Ours, field) == offsetof(Theirs, field) && \
                sizeof(restride::Ours::field) == sizeof(Theirs::field))
  SAME_FIELD(dlpack_tensor, DLTensor, data);
  SAME_FIELD(dlpack_tensor, DLTensor, device);
  SAME_FIELD(dlpack_tensor, DLTensor, ndim);
  SAME_FIELD(dlpack_tensor, DLTensor, dtype);
  SAME_FIELD(dlpack_tensor, DLTensor, shape);
  SAME_FIELD(dlpack_tensor, DLTensor, strides);
  SAME_FIELD(dlpack_tensor, DLTensor, byte_offset);
  SAME_FIELD(dlpack_managed_tensor, DLManagedTensorVersioned, version);
  SAME_FIELD(dlpack_managed_tensor, DLManagedTensorVersioned, manager_ctx);
  SAME_FIELD(dlpack_managed_tensor, DLManagedTensorVersioned, deleter);
  SAME_FIELD(dlpack_managed_tensor, DLManagedTensorVersioned, flags);
  SAME_FIELD(dlpack_managed_tensor, DLManagedTensorVersioned, dl_tensor);

  int data[6];
  const auto holder = to_dlpack(md::mdspan<int, Extents2>(data, 2, 3), DLDevice{kDLCUDA, 5});
  const restride::dlpack_tensor ours = holder.get();
  DLTensor theirs;
  std::memcpy(&theirs, &ours, sizeof theirs);
  CHECK(theirs.device.device_type == kDLCUDA && theirs.device.device_id == 5);
  CHECK(theirs.dtype.code == kDLInt && theirs.dtype.bits == 32 && theirs.dtype.lanes == 1);
}

void test_export() {
  float data[24] = {};
  const long before = allocations;
  const auto right = to_dlpack<DLTensor>(md::mdspan<float, md::extents<unsigned, 2, 3, 4>>(data));
  const DLTensor t = right.get();
  CHECK(allocations == before);
  CHECK(shape_of(t) == Ints{2, 3, 4} && strides_of(t) == Ints{12, 4, 1});
  CHECK(allocations > before);  // The vectors show that the counter works.
  CHECK(t.data == data && t.byte_offset == 0);
  CHECK(t.device.device_type == kDLCPU && t.device.device_id == 0);

  const auto left = to_dlpack<DLTensor>(md::mdspan<float, Extents2, md::layout_left>(data, 2, 3));
  CHECK(strides_of(left.get()) == Ints{1, 2});
  const md::layout_stride::mapping<Extents2> gaps(Extents2(2, 3), md::array<int, 2>{12, 2});
  const auto strided = to_dlpack<DLTensor>(md::mdspan(data, gaps));
  CHECK(strides_of(strided.get()) == Ints{12, 2});
}

void test_holder_survives_copies_and_moves() {
  int data[6];
  const md::mdspan<int, Extents2> array(data, 2, 3);
  using Holder = decltype(to_dlpack<DLTensor>(array));
  auto original = std::make_unique<Holder>(to_dlpack<DLTensor>(array));
  Holder copied = *original, assigned = to_dlpack<DLTensor>(decltype(array)(data, 1, 1));
  assigned = *original;
  Holder moved = std::move(*original);
  original.reset();
  for (const Holder* holder : {&copied, &assigned, &moved}) {
    CHECK(shape_of(holder->get()) == Ints{2, 3} && strides_of(holder->get()) == Ints{3, 1});
  }
}

void test_owning_export() {
  auto owner = std::make_shared<std::vector<int>>(6, 7);
  const md::mdspan<int, Extents2> array(owner->data(), 2, 3);
  const std::weak_ptr<std::vector<int>> watch = owner;
  DLManagedTensorVersioned* managed =
      to_owning_dlpack<DLManagedTensorVersioned>(array, owner).release();
  owner.reset();
  CHECK(!watch.expired() && managed->version.major == 1 && managed->flags == 0);
  CHECK(at(to_mdspan<int, 2>(*managed), 1, 2) == 7);
  managed->deleter(managed);
  CHECK(watch.expired());

  std::vector<int> values(6, 8);
  const md::mdspan<const int, Extents2> constant(values.data(), 2, 3);
  CHECK_REFUSED(to_owning_dlpack(constant, std::move(values), DLDevice{kDLCUDA, -1}), "-1");
  CHECK(values.size() == 6);
  const auto read_only = to_owning_dlpack<DLManagedTensorVersioned>(constant, std::move(values));
  CHECK(read_only->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(at(to_mdspan<const int, 2>(*read_only), 1, 2) == 8);
  CHECK_REFUSED((to_mdspan<int, 2>(*read_only)), "writable", "read-only", "const");
  read_only->flags = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
  CHECK(at(to_mdspan<int, 2>(*read_only), 1, 2) == 8);
  read_only->dl_tensor.dtype = {kDLFloat4_e2m1fn, 4, 2};
  CHECK_REFUSED((to_mdspan<int, 2>(*read_only)), "packed", "padded");
  read_only->version.major = 2;
  CHECK_REFUSED((to_mdspan<const int, 2>(*read_only)), "major version 1", "got 2");

  std::array<int, 6> inside{};
  const md::mdspan<int, Extents2> of_inside(inside.data(), 2, 3);
  CHECK_REFUSED(to_owning_dlpack(of_inside, std::move(inside)), "unique_ptr");
}

void test_offset_and_null_strides() {
  Source source({2, 4}, {}, 8);
  const auto array = to_mdspan<int, 2>(source.tensor);
  static_assert(
      std::is_same_v<decltype(array),
                     const md::mdspan<int, md::dextents<int64_t, 2>, restride::layout_any_stride>>);
  CHECK(at(array, 0, 0) == 8 && at(array, 1, 3) == 15);
  const auto back = to_dlpack<DLTensor>(array);
  CHECK(back.get().data == &source.values[8] && back.get().byte_offset == 0);
  CHECK(strides_of(back.get()) == Ints{4, 1});

  const DLManagedTensor legacy{source.tensor, nullptr, nullptr};
  const auto dense = to_mdspan<int, 2, md::layout_right>(legacy);
  CHECK(at(dense, 1, 0) == 12);
  const md::mdspan<const int, md::dextents<int64_t, 2>, restride::layout_any_stride> any = dense;
  CHECK(any.mapping() == array.mapping() && at(any, 1, 1) == 13);
}

template <class Layout>
void test_rank_zero_and_empty() {
  Source scalar({}, {}, 5);
  const auto one = to_mdspan<int, 0, Layout>(scalar.tensor);
  CHECK(at(one) == 5 && one.mapping().required_span_size() == 1);
  const auto back = to_dlpack<DLTensor>(one);
  CHECK(back.get().ndim == 0 && at(to_mdspan<int, 0, Layout>(back.get())) == 5);

  for (const Ints& strides : {Ints{0, 0, 0}, Ints{-4, 9, -1}, Ints{}}) {
    Source nothing({4, 0, 4}, strides, 3);
    nothing.tensor.data = nullptr;
    const auto none = to_dlpack<DLTensor>(to_mdspan<int, 3, Layout>(nothing.tensor));
    CHECK(none.get().data == nullptr && shape_of(none.get()) == Ints{4, 0, 4});
    const auto again = to_mdspan<int, 3, Layout>(none.get());
    CHECK(again.size() == 0 && again.mapping().required_span_size() == 0);
  }
}

// Whether a layout takes the tensor. If so, each element is right, before and after a round trip.
template <class Layout>
bool takes(const Source& source) {
  try {
    const auto array = to_mdspan<int, 3, Layout>(source.tensor);
    const auto holder = to_dlpack<DLTensor>(array);
    const auto again = to_mdspan<int, 3>(holder.get());
    bool right = shape_of(holder.get()) == source.shape;
    for (int i = 0; i != source.shape[0]; ++i) {
      for (int j = 0; j != source.shape[1]; ++j) {
        for (int k = 0; k != source.shape[2]; ++k) {
          const Ints& s = source.strides;
          const auto expected = 256 + i * s[0] + j * s[1] + k * s[2];
          const auto position = array.mapping()(i, j, k);
          right = right && at(array, i, j, k) == expected && at(again, i, j, k) == expected &&
                  position >= 0 && position < array.mapping().required_span_size();
        }
      }
    }
    CHECK(right);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

void test_generated_layouts() {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) { return low + int(random() % (high - low + 1)); };
  int right = 0, left = 0, strided = 0;
  for (int round = 0; round != 3000; ++round) {
    const Ints shape{between(1, 3), between(1, 3), between(1, 3)};
    const Ints strides{between(-3, 9), between(-3, 9), between(-3, 9)};
    const Source source(shape, strides, 256);
    bool c_order = true, f_order = true, forwards = true;
    std::set<std::int64_t> seen;
    const auto count = shape[0] * shape[1] * shape[2];
    for (int n = 0; n != count; ++n) {
      const auto i = n / shape[2] / shape[1], j = n / shape[2] % shape[1], k = n % shape[2];
      const auto offset = i * strides[0] + j * strides[1] + k * strides[2];
      c_order = c_order && offset == n;
      f_order = f_order && offset == i + shape[0] * (j + shape[1] * k);
      forwards = forwards && offset >= 0 && seen.insert(offset).second;
    }
    CHECK(takes<restride::layout_any_stride>(source));
    CHECK(takes<md::layout_right>(source) == c_order);
    CHECK(takes<md::layout_left>(source) == f_order);
    const bool is_strided = takes<md::layout_stride>(source);
    CHECK(is_strided ? forwards : !c_order && !f_order);
    right += c_order, left += f_order, strided += is_strided;
  }
  CHECK(right > 100 && left > 100 && strided > right + left);
}

void test_layout_errors() {
  for (const Ints& strides : {Ints{0, 1}, Ints{3, -1}, Ints{1, 1}}) {
    const Source source({2, 3}, strides, 8);
    CHECK_REFUSED((to_mdspan<int, 2, md::layout_stride>(source.tensor)), "layout_stride", "(2, 3)");
  }
  const Source every_other({3, 3}, {5, 2});
  CHECK(at(to_mdspan<int, 2, md::layout_stride>(every_other.tensor), 2, 2) == 14);
  CHECK_REFUSED((to_mdspan<int, 2, md::layout_right>(every_other.tensor)), "C order", "(5, 2)");
  CHECK_REFUSED((to_mdspan<int, 2, md::layout_left>(every_other.tensor)), "Fortran", "(5, 2)");
}

void test_other_errors() {
  const Source good({2, 3}, {3, 1});
  CHECK_REFUSED((to_mdspan<float, 2>(good.tensor)), "expected dtype float32", "got int32");
  CHECK_REFUSED((to_mdspan<int, 3>(good.tensor)), "expected rank 3", "got 2");
  const auto changed = [&](auto change) {
    DLTensor tensor = good.tensor;
    change(tensor);
    return to_mdspan<int, 2>(tensor);
  };
  CHECK_REFUSED(changed([](auto& t) { t.dtype.lanes = 4; }), "int32x4");
  CHECK_REFUSED(changed([](auto& t) { t.dtype.bits = 64; }), "int64");
  CHECK_REFUSED(changed([](auto& t) { t.dtype.code = 200; }), "code 200");
  CHECK_REFUSED(changed([](auto& t) { t.dtype = (DLDataType{10, 8, 1}); }), "float8_e4m3fn");
  CHECK_REFUSED(changed([](auto& t) { t.byte_offset = 6; }), "aligned to 4", "2 past");
  CHECK_REFUSED(changed([](auto& t) { t.data = nullptr; }), "null");
  CHECK_REFUSED(changed([](auto& t) { t.shape = nullptr; }), "shape", "null");
  CHECK_REFUSED(changed([](auto& t) { t.ndim = -1; }), "got -1");
  CHECK_REFUSED((to_mdspan<int, 2>(Source({2, -3}, {}).tensor)), "negative", "(2, -3)");
  CHECK_REFUSED((to_mdspan<int, 2>(Source({1LL << 32, 1LL << 32}, {0, 0}).tensor)), "2^63");
  CHECK_REFUSED((to_mdspan<int, 2>(Source({2, 3}, {INT64_MIN, 1}).tensor)), "address space");
  CHECK_REFUSED((to_mdspan<int, 2>(Source({2, 2}, {1LL << 60, 1LL << 60}).tensor)), "address");
  CHECK(at(to_mdspan<int, 2>(Source({1, 2}, {INT64_MIN, 1}).tensor), 0, 1) == 1);
}

void test_devices() {
  Source source({2, 3}, {3, -1}, 2);
  DLTensor& t = source.tensor;
  for (const auto type : {kDLCPU, kDLCUDAHost, kDLCUDAManaged}) {
    t.device = {type, 0};
    CHECK(at(to_mdspan<int, 2>(t), 1, 2) == 3);
  }
  const auto managed = to_dlpack<DLTensor>(restride::to_managed_mdspan<int, 2>(t));
  CHECK(managed.get().device.device_type == kDLCUDAManaged);
  CHECK(restride::to_device_mdspan<int, 2>(t).extent(1) == 3);

  t.device = {kDLCUDA, 3};
  CHECK_REFUSED((to_mdspan<int, 2>(t)), "host can read", "CUDA device 3", "to_device_mdspan");
  CHECK_REFUSED((restride::to_managed_mdspan<int, 2>(t)), "expected CUDA managed", "device 3");
  const auto on_gpu = restride::to_device_mdspan<int, 2>(t);
  const auto back = to_dlpack<DLTensor>(on_gpu, 3);
  CHECK(back.get().device.device_type == kDLCUDA && back.get().device.device_id == 3);
  CHECK(back.get().data == &source.values[2] && strides_of(back.get()) == Ints{3, -1});
  CHECK(to_owning_dlpack(on_gpu, nullptr, 3)->dl_tensor.device.device_id == 3);
  CHECK_REFUSED(to_dlpack(on_gpu, -1), "ordinal", "-1");
  CHECK_REFUSED(to_dlpack(on_gpu, DLDevice{kDLCPU, 0}), "device mdspan", "CPU");

  t.device = {kDLCPU, 0};
  CHECK_REFUSED((restride::to_device_mdspan<int, 2>(t)), "expected CUDA device", "CPU");
  t.device = {kDLVulkan, 0};
  CHECK_REFUSED((to_mdspan<int, 2>(t)), "device type 7");
}

template <class Element>
bool travels_as(int code, int bits, int lanes = 1) {
  Element data[2] = {};
  const auto holder = to_dlpack<DLTensor>(md::mdspan<Element, md::extents<int, 2>>(data));
  const DLDataType dtype = holder.get().dtype;
  return dtype.code == code && dtype.bits == bits && dtype.lanes == lanes &&
         &at(to_mdspan<const Element, 1>(holder.get()), 1) == &data[1];
}

void test_element_types() {
  enum class Label : std::int16_t {};
  CHECK(travels_as<bool>(kDLBool, 8));
  CHECK(travels_as<std::int8_t>(kDLInt, 8) && travels_as<std::uint8_t>(kDLUInt, 8));
  CHECK(travels_as<std::int16_t>(kDLInt, 16) && travels_as<std::uint16_t>(kDLUInt, 16));
  CHECK(travels_as<std::uint32_t>(kDLUInt, 32) && travels_as<std::uint64_t>(kDLUInt, 64));
  CHECK(travels_as<long long>(kDLInt, 64) && travels_as<std::int64_t>(kDLInt, 64));
  CHECK(travels_as<float>(kDLFloat, 32) && travels_as<double>(kDLFloat, 64));
  CHECK(travels_as<std::complex<float>>(kDLComplex, 64));
  CHECK(travels_as<std::complex<double>>(kDLComplex, 128));
  CHECK(travels_as<Label>(kDLInt, 16) && travels_as<Rgb>(kDLUInt, 8, 3));
#ifdef __STDCPP_FLOAT16_T__
  CHECK(travels_as<_Float16>(kDLFloat, 16));
#endif
}

void test_view() {
  int data[6] = {0, 1, 2, 3, 4, 5};
  const int shape[] = {2, 3}, strides[] = {3, -1};
  const restride::view<const int, 2> array = restride::view<int, 2>(data + 2, shape, strides);
  CHECK(array.size() == 6 && array(0, 0) == 2 && array(1, 2) == 3);
  const auto span = to_mdspan(array);
  CHECK(span.data_handle() == data && span.extent(1) == 3 && span.mapping()(1, 2) == 3);
}

#ifdef WITH_CCCL
#include "bridge_cccl.hpp"
#endif

int main() {
  test_own_structs_match_dlpack();
  test_export();
  test_holder_survives_copies_and_moves();
  test_owning_export();
  test_offset_and_null_strides();
  test_rank_zero_and_empty<restride::layout_any_stride>();
  test_rank_zero_and_empty<md::layout_right>();
  test_rank_zero_and_empty<md::layout_left>();
  test_rank_zero_and_empty<md::layout_stride>();
  test_generated_layouts();
  test_layout_errors();
  test_other_errors();
  test_devices();
  test_element_types();
  test_view();
#ifdef WITH_CCCL
  test_cccl_mdspans();
  test_cuda_element_types();
#endif
  std::printf("%d checks passed\n", checks_passed);
}
