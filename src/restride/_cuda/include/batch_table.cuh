// What the host writes for the kernels of a batch. restride/_batch/ compiles this file too.
#pragma once

namespace restride::batch {

using Address = unsigned long long;

constexpr int kThreads = 256, kUnitsPerThread = 4, kDensePiecesPerThread = 8;
constexpr int kDenseCode = 31;
constexpr int kArgumentTableBytes = 4000;

enum Side { kDst, kSrc, kScale, kOffset, kSides };

struct Axis {
  long long strides[kSides];
  unsigned extent, multiplier, shift;
  unsigned whole;  // for a tile's two axes, whose `extent` counts tiles: the number of items
};

// One group. Its axes follow it, fastest first.
struct Entry {
  Address addresses[kSides + 2];  // of the sides, and then of the two lists
  unsigned units;
  unsigned short worker, tile_run;
  unsigned char rank, listed, tile_row_shift;
  unsigned char in_table;  // a bit for each address that counts from the start of the table
  unsigned tile_run_multiplier;
};

// The table ends with one of these for each group. Places in it count words of 8 bytes.
struct Heading {
  unsigned first_block, entry;
};

struct Arguments {
  Address table;  // 0 if it is in `small_table`
  // If `veto` is the address of a word that holds `stamp`, an earlier kernel found a bad index.
  Address veto, stamp;
  unsigned groups, headings;
  alignas(16) Address small_table[kArgumentTableBytes / 8];
};

// For WriteTable.
struct Stretch {
  Address address, count, words[kArgumentTableBytes / 8];
};

// For ResolveIndices.
struct Lookup {
  Address positions, indices;
  long long count, stride, itemsize, is_signed, extent, mode;
  // With kRaise, a bad index sets the words at both addresses to `stamp`. The second is pinned.
  Address veto, report, stamp;
};

}  // namespace restride::batch
