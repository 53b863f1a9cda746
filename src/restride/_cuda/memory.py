"""Allocates device memory in stream order."""

from typing import Any

from restride._cuda import driver
from restride._launch import stream_handle


class ForeignStream:
    """Gives any stream argument the `__cuda_stream__` protocol, and keeps it alive."""

    def __init__(self, stream: object) -> None:
        self.handle = stream_handle(stream)
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def allocate(size: int, device_id: int, stream: object, resource: Any) -> tuple[object, int]:
    """Return the block's owner and address. It is freed on `stream` when the owner dies."""
    driver.require()
    from cuda.core import Device, Stream

    foreign = ForeignStream(stream)
    with driver.on_device(device_id):
        device = Device(device_id)
        device.set_current()  # cuda.core insists on it; leaving the block undoes it
        if not isinstance(stream, Stream):
            stream = device.create_stream(foreign)
        if resource is None:
            resource = device.memory_resource
        try:
            block = resource.allocate(size, stream=stream)
        except Exception as error:
            # cuda.core has one exception class for every driver error.
            if "OUT_OF_MEMORY" in str(error):
                raise MemoryError(f"GPU {device_id} has no room for {size} bytes") from error
            raise
    return block, int(block.handle)
