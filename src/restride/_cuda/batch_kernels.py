"""The source of the kernels that serve batches, and their loading."""

from functools import lru_cache
from typing import NamedTuple

from restride._base.number_types import Rule
from restride._cuda import kernels, source
from restride._cuda.launch import Function

ENTRY_NAME = "restride_batch"
_DENSE_CODE = 31
_GATHER_CODES = (16, 13, 12, 10, 8, 6, 4, 2, 0)


class Program(NamedTuple):
    """One of the helpers of `batch_helpers.cuh`, or else the batch kernel with these workers."""

    helper: str = ""
    workers: tuple[str, ...] = ()
    blocks_at_once: int = 4

    def definition(self) -> str:
        """C++ that defines the type `Chosen`."""
        return f"using Chosen = {self.helper or 'Kernel<' + ', '.join(self.workers) + '>'};"

    def source(self) -> str:
        if self.helper:
            header, arguments = "batch_helpers", "Chosen::Arguments"
            call = "Chosen::work(blockIdx.x, threadIdx.x, arguments)"
        else:
            header, arguments, call = "batch_workers", "Arguments", "Chosen::run(arguments)"
        values = "#include <values.hpp>" * any("values::" in worker for worker in self.workers)
        return f"""#include <{header}.cuh>
{values}
using namespace restride;
using namespace restride::batch;
{self.definition()}
extern "C" __global__ void __launch_bounds__(kThreads, {self.blocks_at_once}) {ENTRY_NAME}(
    const RESTRIDE_IN_PLACE {arguments} arguments) {{
  {call};
}}
"""


def plain_worker(code: int) -> str:
    if code == _DENSE_CODE:
        return "Dense"
    size, pack = 1 << code // 4 % 8, 1 << code % 4
    if code >= 32:
        return f"Transpose<{code}, {size}, {pack}>"
    return f"Gather<{code}, Move<{size}>, {pack}>"


@lru_cache(maxsize=256)
def program_for(plain_codes: int, converters: tuple[tuple[Rule, int, bool], ...]) -> Program:
    """`plain_codes` has a bit for each code. Converters are (rule, pack, is_aligned)."""
    codes = [code for code in range(32, 64) if plain_codes >> code & 1]
    # Alignments change from call to call, and each new set of workers would be compiled.
    if plain_codes % (1 << 32):
        codes = [_DENSE_CODE, *_GATHER_CODES, *codes]
    workers = [plain_worker(code) for code in codes]
    for code, (rule, pack, is_aligned) in enumerate(converters, 64):
        item = source.item_type(tuple(map(int, rule)), 0)
        workers.append(f"Gather<{code}, {item}, {pack}, {is_aligned:d}>")
    return Program(workers=tuple(workers))


@lru_cache(maxsize=256)
def load(program: Program, device_id: int) -> Function:
    return kernels.load_program(program.source(), ENTRY_NAME, device_id)
