from typing import Self, final

def stream_handle(stream: object) -> int: ...

@final
class Launch:
    def __new__(cls, kernel: object, blocks: int, threads: int, arguments: bytes) -> Self: ...

@final
class Queue:
    def __new__(cls, device: int, stream: object) -> Self: ...
