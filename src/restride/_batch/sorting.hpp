// Sorts by an unsigned key. Comparing addresses in the order that an allocator gave them
// mispredicts so many branches that thousands sort several times as fast by their digits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace restride {

template <class Value>
void sort_by_first(std::vector<std::pair<uintptr_t, Value>>& items) {
  constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;
  const auto is_less = [](const auto& a, const auto& b) { return a.first < b.first; };
  if (std::is_sorted(items.begin(), items.end(), is_less)) return;
  if (items.size() < kDigits) return std::stable_sort(items.begin(), items.end(), is_less);

  uintptr_t differing = 0;
  for (const auto& item : items) differing |= item.first ^ items[0].first;
  auto sorted = items;
  for (int shift = 0; differing; differing >>= kDigitBits, shift += kDigitBits) {
    for (; !(differing & 1); differing >>= 1) ++shift;
    size_t places[kDigits] = {}, total = 0;
    for (const auto& item : items) ++places[(item.first >> shift) % kDigits];
    for (size_t& place : places) place = std::exchange(total, total + place);
    for (const auto& item : items) sorted[places[(item.first >> shift) % kDigits]++] = item;
    items.swap(sorted);
  }
}

}  // namespace restride
