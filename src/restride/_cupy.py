"""What restride needs of CuPy. It never imports CuPy: without that import there are no arrays."""

import sys
from typing import Any

from restride._launch import stream_handle


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def current_stream(device_id: int) -> object:
    return sys.modules["cupy"].cuda.get_current_stream(device_id)


def empty_like(array: Any, order: str, stream: object) -> Any:
    """A new array whose memory is safe to write on `stream`: CuPy pools it by stream."""
    cupy = sys.modules["cupy"]
    with array.device:
        if stream is None:
            return cupy.empty_like(array, order=order)
        with _as_cupy_stream(cupy, stream):
            return cupy.empty_like(array, order=order)


def _as_cupy_stream(cupy: Any, stream: object) -> Any:
    if isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        return stream
    if not hasattr(cupy.cuda.Stream, "from_external"):  # CuPy before 14
        return cupy.cuda.ExternalStream(stream_handle(stream))
    from restride._cuda.memory import ForeignStream

    return cupy.cuda.Stream.from_external(ForeignStream(stream))
