// The CPU engine's interface.
#pragma once

#include <vector>

#include "program.hpp"
#include "walker.hpp"

namespace restride {

// The instruction sets that this processor has, best last.
std::vector<const Walker*> supported_walkers();

// Throws std::bad_alloc, with nothing written, if there is no memory for scratch.
void run(const Program& program, const Walker& walker, char* dst, const char* src);

}  // namespace restride
