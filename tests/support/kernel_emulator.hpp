// Runs the GPU kernels' phases in plain loops, and counts what a GPU would not forgive.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstring>

#include "box.cuh"
#include "general.cuh"
#include "tiles.cuh"
#include "values.hpp"

struct Call {
  const char* parameters[5];
  int64_t parameter_bytes[5];
  const char *src_low, *src_high;
  int64_t blocks, threads;
  int64_t faults;
};

constexpr int kMaxSharedBytes = 48 << 10;

// Shared memory ends at an inaccessible page, so a gather that reads past it ends the test run.
inline char* end_of_shared() {
  constexpr size_t kHalf = 64 << 10;
  static char* const end = [] {
    void* pages = mmap(nullptr, 2 * kHalf, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, kHalf, PROT_READ | PROT_WRITE);
    return static_cast<char*>(pages) + kHalf;
  }();
  return end;
}

struct CheckedMemory {
  static inline Call* call;
  static inline char* shared;
  static inline bool loaded[kMaxSharedBytes / 16];
  static inline int shared_bytes;

  static bool require(bool condition) {
    call->faults += !condition;
    return condition;
  }

  template <int Bytes>
  static restride::Unit<Bytes> load(const char* from) {
    restride::Unit<Bytes> unit{};
    if (require(from >= call->src_low && from + Bytes <= call->src_high) &&
        require(reinterpret_cast<uintptr_t>(from) % Bytes == 0)) {
      std::memcpy(&unit, from, Bytes);
    }
    return unit;
  }

  template <int Bytes>
  static void store(char* to, const restride::Unit<Bytes>& unit) {
    if (require(reinterpret_cast<uintptr_t>(to) % Bytes == 0)) std::memcpy(to, &unit, Bytes);
  }

  template <bool>
  static void start_load(char* to, const char* from) {
    const auto offset = to - shared;
    if (!require(offset >= 0 && offset + 16 <= shared_bytes && offset % 16 == 0)) return;
    require(!loaded[offset / 16]);  // two threads would race
    loaded[offset / 16] = true;
    store(to, load<16>(from));
  }

  static void finish_loads() {}
};

// A launch's parameters, and its shared memory.
template <class Kernel>
struct Launch {
  char* dst;
  const char* src;
  typename Kernel::Arguments arguments;
  typename Kernel::Scale scale;
  typename Kernel::Offset offset;
  char* shared;

  Launch(Call* call, int shared_bytes) {
    CheckedMemory::call = call;
    CheckedMemory::shared = shared = end_of_shared() - (shared_bytes + 15) / 16 * 16;
    CheckedMemory::shared_bytes = shared_bytes;
    CheckedMemory::require(call->threads <= Kernel::kThreads && shared_bytes <= kMaxSharedBytes);
    int number = 0;
    const auto unpack = [&](auto& parameter) {
      if (CheckedMemory::require(call->parameter_bytes[number] >= int(sizeof parameter))) {
        std::memcpy(&parameter, call->parameters[number], sizeof parameter);
      }
      ++number;
    };
    unpack(dst), unpack(src), unpack(arguments), unpack(scale), unpack(offset);
    static_assert(sizeof *this <= 4096, "more than a launch takes");
  }

  void start_block() {
    std::memset(shared, 0xA5, CheckedMemory::shared_bytes);
    std::memset(CheckedMemory::loaded, 0, sizeof CheckedMemory::loaded);
  }
};

template <class Kernel>
void emulate_general(Call* call) {
  const Launch<Kernel> launch(call, 0);
  for (unsigned block = 0; block < call->blocks; ++block) {
    for (unsigned thread = 0; thread < call->threads; ++thread) {
      Kernel::template copy<CheckedMemory>(block, thread, launch.dst, launch.src, launch.arguments,
                                           launch.scale, launch.offset);
    }
  }
}

template <class Kernel>
void emulate_tiles(Call* call) {
  Launch<Kernel> launch(call, Kernel::kSharedBytes);
  for (unsigned block = 0; block < call->blocks; ++block) {
    launch.start_block();
    const auto at = Kernel::locate(block, launch.arguments, launch.scale, launch.offset);
    for (unsigned thread = 0; thread < call->threads; ++thread) {
      Kernel::template load<CheckedMemory>(thread, launch.shared, launch.src + at.src,
                                           launch.arguments);
    }
    for (unsigned thread = 0; thread < call->threads; ++thread) {
      Kernel::template store<CheckedMemory>(thread, launch.shared, launch.dst, at, launch.arguments,
                                            launch.scale, launch.offset);
    }
  }
}

template <class Kernel>
void emulate_box(Call* call) {
  Launch<Kernel> launch(call, Kernel::kSharedBytes);
  for (unsigned number = 0; number < call->blocks; ++number) {
    launch.start_block();
    const auto block = Kernel::locate(number, launch.dst, launch.src, launch.arguments,
                                      launch.scale, launch.offset);
    for (unsigned thread = 0; thread < call->threads; ++thread) {
      Kernel::template load<CheckedMemory>(block, thread, launch.shared, launch.src,
                                           launch.arguments, launch.scale, launch.offset);
    }
    for (unsigned thread = 0; thread < call->threads; ++thread) {
      Kernel::template store<CheckedMemory>(block, thread, launch.shared, launch.arguments,
                                            launch.scale, launch.offset);
    }
  }
}
