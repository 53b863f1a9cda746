"""Lets restride's own kernels use any arrays as safely as `copy` does."""

from collections.abc import Iterable

from restride._access import Access


def access(
    reads: Iterable[object] = (),
    writes: Iterable[object] = (),
    stream: object = None,
    *,
    device_id: int | str | None = None,
) -> Access:
    """A context manager within which to queue work on arrays of any kind.

        with access(reads=[a, b], writes=[out], stream=stream) as work:
            launch(*work.reads, *work.writes, stream=work.stream)

    `work.reads` and `work.writes` are tuples of NDBuffers, in the order given. An array that is
    both read and written need only be in `writes`. `work.device_id` is the GPU that the device
    arrays share, or `device_id` if that is given, or "cpu" if there is neither. Host arrays may be
    mixed with device arrays.

    `work.stream` is None on the CPU. Otherwise it is `stream` or, failing that, the current stream
    of the first foreign CUDA array, counting `writes` first. It may be an object or a bare handle,
    0 included: `restride._launch.stream_handle` reads both.

    On entry that stream (or, on the CPU, the caller) waits for each framework's current stream and
    each NDBuffer's last write. On exit the frameworks' streams wait for it, written buffers
    remember it, and written torch tensors get a new version. Nothing blocks the host for GPU work.

    The call itself raises ValueError for a read-only array in `writes`, arrays on two GPUs, or GPU
    work with no stream to be found, and otherwise what `asbuffer` raises.
    """
    return Access(reads, writes, stream, device_id)
