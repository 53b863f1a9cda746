cimport cython

from restride._engine.call cimport Operand


# Describes ordinary torch tensors several times as fast as `describe`, with the same checks. It
# makes no object for each: tensors on one GPU share a ledger. Memory that needs no hold gets
# None as its operand's owner.
@cython.final
cdef class TensorReader:
    cdef bint grad_is_enabled, may_have_inference
    cdef dict ledgers  # by device
    cdef object last_ledger
    cdef int last_device
    cdef list tensors  # those that it has read

    # What keeps the operand valid, or None for anything that needs a closer look.
    cdef object read(self, Operand* operand, object array)

    # Tells autograd that they will all be written, or raises if one may not be.
    cdef int note_writes(self) except -1


# For a program that has imported torch.
cdef TensorReader new_tensor_reader()
