# cython: auto_pickle=False
"""Reads torch tensors by the thousand."""

cimport cython
from cpython.object cimport PyObject

from restride._base.view cimport HOST
from restride._buffer.ledger cimport Guard, Ledger
from restride._buffer.plain_tensors cimport current_stream, needs_no_hold, read_tensor, take_owner
from restride._buffer.torch_facts cimport (
    Storage, bump_version, is_inference, is_neg, natives, requires_grad,
)
from restride._cuda.ordering cimport mark_stream

import sys

from restride._exchange import torch_tensors

cdef dict modules = sys.modules


cdef TensorReader new_tensor_reader():
    cdef TensorReader reader = TensorReader.__new__(TensorReader)
    reader.grad_is_enabled = modules["torch"].is_grad_enabled()
    reader.ledgers, reader.tensors = {}, []
    return reader


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class TensorReader:
    cdef object read(self, Operand* operand, object array):
        cdef Storage storage
        if not read_tensor(operand, array, &storage):
            return None
        if (self.grad_is_enabled and requires_grad(array)) or is_neg(array):
            return None
        self.tensors.append(array)
        # A native's answer costs nothing now, but a miss of the cache later.
        self.may_have_inference |= not natives.are_used or is_inference(array)
        if operand.view.device != HOST:
            if self.last_ledger is None or self.last_device != operand.view.device:
                find_ledger(self, operand.view.device, &storage)
            operand.ledger = <PyObject*>self.last_ledger
            if needs_no_hold(&storage, (<Ledger>self.last_ledger).producer.handle):
                return array
        return take_owner(operand)

    cdef int note_writes(self) except -1:
        if self.may_have_inference and not modules["torch"].is_inference_mode_enabled():
            for tensor in self.tensors:
                if is_inference(tensor):
                    torch_tensors.require_inference_mode()
        if natives.are_used:
            for tensor in self.tensors:
                bump_version(tensor)
        elif self.tensors:
            torch_tensors.write_recorder()(self.tensors)  # One call of Python serves them all.
        return 0


cdef int find_ledger(TensorReader reader, int device, const Storage* storage) except -1:
    cdef Ledger ledger = reader.ledgers.get(device)
    if ledger is None:
        reader.ledgers[device] = ledger = Ledger.__new__(Ledger)
        ledger.mark = ledger.producer = mark_stream(device, current_stream(device), True)
        ledger.guard = Guard()  # It vouches for nothing, so tensors on a side stream are held.
        ledger.nbytes = max(storage.nbytes, 1)
    reader.last_ledger, reader.last_device = ledger, device
    return 0
