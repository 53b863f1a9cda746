"""torch's C++ and its Python methods must say the same about every tensor."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import restride as rs
from restride._buffer import torch_facts
from restride._exchange import torch_natives

WRITERS = [
    rs.copy,
    lambda dst, src: rs.copy_many([dst], [src]),
    lambda dst, src: rs.stack(src.unbind(), out=dst),
    lambda dst, src: rs.asbuffer(dst).copy_(rs.asbuffer(src)),
]


def matrix():
    return torch.arange(12.0).reshape(3, 4).clone()


@pytest.fixture(autouse=True, params=["natives", "methods", "missing symbol"])
def way(request, monkeypatch):
    if request.param == "missing symbol":
        monkeypatch.setitem(torch_natives._SYMBOLS, "is_neg", "no_such_function")
    torch_facts.allow_natives(request.param != "methods")
    rs.asbuffer(matrix())
    yield request.param
    were_used = torch_facts.allow_natives(True)
    assert were_used == (request.param == "natives" and sys.platform != "win32")


@pytest.mark.parametrize("write", WRITERS)
def test_a_write_bumps_only_the_version_of_its_destination(write):
    base, src = torch.zeros(5, 4), matrix()
    write(base[2:], src)
    assert torch.equal(base[2:], src)
    assert (base._version, src._version) == (1, 0)


@pytest.mark.parametrize("write", WRITERS)
def test_inference_tensors_are_written_only_in_inference_mode(write):
    with torch.inference_mode():
        dst = torch.zeros(3, 4)
    with pytest.raises(RuntimeError, match="inference"):
        write(dst, matrix())
    assert not dst.any()
    with torch.inference_mode():
        write(dst, matrix())
    assert torch.equal(dst, matrix())


@pytest.mark.parametrize("nbytes", [0, 8, 16, 47])
def test_a_shrunk_storage_is_refused(nbytes):
    base = matrix()
    last_rows, buffer = base[1:], rs.asbuffer(base[1:])
    base.untyped_storage().resize_(nbytes)
    for call in (rs.asbuffer, lambda x: rs.contiguous(x.T), lambda x: rs.stack([x, x])):
        with pytest.raises((BufferError, RuntimeError), match="storage"):
            call(last_rows)
    with pytest.raises(BufferError, match="moved or shrunk"):
        buffer.as_numpy()


def test_a_buffer_cannot_write_into_a_lazy_clone():
    tensor = torch.zeros(4)
    buffer, clone = rs.asbuffer(tensor), tensor._lazy_clone()
    with pytest.raises(BufferError, match="moved"):
        rs.copy(buffer, torch.ones(4))
    assert not clone.any()
    second = clone._lazy_clone()
    rs.copy_many([second], [torch.ones(4)])
    assert (second.sum(), clone.sum()) == (4, 0)


def test_tensors_with_no_memory_are_left_to_torch():
    zeros = torch._efficientzerotensor((3, 4))
    assert torch.equal(rs.stack([zeros, zeros]), torch.zeros(2, 3, 4))


@pytest.mark.skipif(sys.platform == "win32", reason="torch's symbols have other names there")
def test_an_ordinary_storage_is_checked_without_its_methods(way, monkeypatch):
    buffer, asked = rs.asbuffer(matrix()), []
    monkeypatch.setattr(torch.UntypedStorage, "resizable", lambda _: asked.append(1), raising=False)
    buffer.as_numpy()
    assert bool(asked) == (way != "natives")


def test_a_lazily_negated_tensor_keeps_its_sign_in_a_long_batch():
    tensors = [matrix() + n for n in range(40)]
    tensors[29] = torch.complex(matrix(), matrix()).conj().imag
    assert torch.equal(rs.stack(tensors), torch.stack(tensors))


def test_a_view_of_what_later_requires_grad_is_followed():
    base = matrix()
    view = base.T
    base.requires_grad_()
    assert rs.stack([view, view]).requires_grad
    assert rs.contiguous(view).requires_grad


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64])
def test_a_result_is_an_ordinary_tensor(dtype):
    x = matrix().to(dtype).T
    result = rs.contiguous(x)
    assert (result.dtype, result.stride(), result.is_inference()) == (dtype, (3, 1), False)
    assert torch.equal(result, x)
    assert result.resize_(100).numel() == 100
    with torch.inference_mode():
        assert rs.contiguous(x).is_inference()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracers_and_modes_see_the_copy():
    x, seen = matrix().T, []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            seen.append(function)
            return function(*arguments, **options or {})

    with Recorder():
        rs.contiguous(x)
    assert torch.ops.aten.clone.default in seen or torch.ops.aten.copy_.default in seen
    assert torch.equal(torch.jit.trace(lambda a: rs.contiguous(a), x)(x + 1), x + 1)
    assert torch.equal(torch.vmap(lambda a: a + rs.contiguous(x))(torch.ones(2))[1], x + 1)
