from libc.stdint cimport uintptr_t

from restride._buffer.torch_facts cimport Storage
from restride._cuda.calls cimport LEGACY_STREAM
from restride._engine.call cimport Operand


# Describes an ordinary torch tensor with no buffer, ledger or guard, and with None as its owner.
# Returns False for anything that needs a closer look. The caller sees to autograd and to lazy
# negation.
cdef bint read_tensor(Operand* operand, object array, Storage* storage) except -1

# Gives such an operand its owner, which the caller must keep alive.
cdef object take_owner(Operand* operand)

# Both, but only if work on torch's current stream has nothing to order or hold for the tensor.
# Returns what keeps the operand valid, or None.
cdef object read_settled_tensor(Operand* operand, object array)

cdef uintptr_t current_stream(int device) except? 1


# Whether torch keeps the memory for work on its current stream, which is `stream`.
cdef inline bint needs_no_hold(const Storage* storage, uintptr_t stream) noexcept:
    return stream <= LEGACY_STREAM and storage.is_resizable
