"""Queues work on a CUDA stream through the driver's function pointers, with no Python between.

Work runs in the primary context of its device. The caller's current context is left as it was.
"""

cimport cython

ctypedef int (*GetContext)(void**) noexcept nogil
ctypedef int (*UseHandle)(void*) noexcept nogil
ctypedef int (*CopyBytes)(unsigned long long, unsigned long long, size_t, void*) noexcept nogil
ctypedef int (*LaunchKernel)(
    void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
    void**
) noexcept nogil

cdef GetContext get_context, pop_context
cdef UseHandle push_context, synchronize
cdef CopyBytes copy_async
cdef LaunchKernel launch_kernel
cdef dict contexts = {}


cdef object driver():
    from restride._cuda import driver
    return driver


cdef void* find(str name) except NULL:
    return <void*><uintptr_t>driver().function_address(name)


cdef void* primary_context(int device) except NULL:
    global get_context, pop_context, push_context, synchronize, copy_async, launch_kernel
    context = contexts.get(device)
    if context is None:
        context = driver().primary_context(device)
        get_context = <GetContext>find("cuCtxGetCurrent")
        pop_context = <GetContext>find("cuCtxPopCurrent")
        push_context = <UseHandle>find("cuCtxPushCurrent")
        synchronize = <UseHandle>find("cuStreamSynchronize")
        copy_async = <CopyBytes>find("cuMemcpyDtoDAsync")
        launch_kernel = <LaunchKernel>find("cuLaunchKernel")
        contexts[device] = context
    return <void*><uintptr_t>context


cdef int check(int status) except -1:
    if status != 0:
        driver().raise_error(status)
    return 0


# Returns whether the context had to be pushed.
cdef bint enter(void* context) except -1:
    cdef void* current
    check(get_context(&current))
    if current != context:
        check(push_context(context))
    return current != context


cdef int leave(bint pushed, int status) except -1:
    cdef void* popped
    if pushed:
        pop_context(&popped)
    return check(status)


cpdef uintptr_t stream_handle(stream) except? 0:
    """The CUstream of a stream argument."""
    if stream is None:
        raise ValueError(
            "work on GPU memory needs a stream, and an NDBuffer has no current one: pass stream=, "
            "such as a cuda.core or CuPy stream, or 0 for the default stream"
        )
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = protocol()[1]
    elif hasattr(stream, "ptr") and hasattr(stream, "synchronize"):
        handle = stream.ptr  # CuPy before 14
    else:
        handle = stream
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise TypeError(
            f"stream must be an object with __cuda_stream__ or a stream's handle, not {stream!r}"
        )
    return handle


@cython.final
@cython.auto_pickle(False)
cdef class Launch:
    """A loaded kernel, and all its arguments but the two pointers."""

    def __cinit__(self, kernel, unsigned blocks, unsigned threads, bytes arguments not None):
        self.kernel = kernel
        self.function = <void*><uintptr_t>int(kernel.handle)
        self.blocks = blocks
        self.threads = threads
        self.arguments = arguments


@cython.final
@cython.auto_pickle(False)
cdef class Queue:
    """A stream of a device."""

    def __cinit__(self, int device, stream):
        self.handle = <void*>stream_handle(stream)
        self.context = primary_context(device)
        self.stream = stream

    cdef int launch(self, Launch launch, uintptr_t dst, uintptr_t src) except -1:
        cdef void* arguments[3]
        arguments[:] = [<void*>&dst, <void*>&src, <void*><char*>launch.arguments]
        cdef bint pushed = enter(self.context)
        # A launch waits while the stream's queue is full.
        with nogil:
            status = launch_kernel(
                launch.function, launch.blocks, 1, 1, launch.threads, 1, 1, 0, self.handle,
                arguments, NULL
            )
        return leave(pushed, status)

    cdef int copy_bytes(self, uintptr_t dst, uintptr_t src, size_t size) except -1:
        cdef bint pushed = enter(self.context)
        with nogil:
            status = copy_async(dst, src, size, self.handle)
        return leave(pushed, status)

    cdef int wait(self) except -1:
        cdef bint pushed = enter(self.context)
        with nogil:
            status = synchronize(self.handle)
        return leave(pushed, status)
