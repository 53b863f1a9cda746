// The sizes that the kernels share with the compiled code that writes their arguments.
#pragma once

namespace restride {

constexpr int kPieceBytes = 16;
constexpr int kSectorBytes = 32;

// Arguments are copied at every launch, so few loops get a short array.
constexpr int kFewLoops = 4;
constexpr int kGeneralLoops = 8;
// More would make over 2^40 units, and take a launch past 4 KiB of arguments.
constexpr int kManyLoops = 40;
constexpr int kMaxFactorBytes = 256;

constexpr int kGeneralThreads = 256;
constexpr int kUnitsPerThread = 4;
constexpr int kTileBytes = 16 << 10;
constexpr int kLinearNumbers = 4;  // in a Sweep::Linear

}  // namespace restride
