from restride._launch cimport Queue
from restride._simplify cimport Copy, Shape


# Runs the copy or, given `steps`, only appends a Step. Its two sides do not overlap.
cdef int dispatch(Copy* copy, Queue queue, list steps) except -1

cdef object to_problem(const Shape* shape)
cdef str device_name(int device)
