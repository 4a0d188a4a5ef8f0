"""Scaled dot-product attention."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from poslab.kernels.library import WIDEST_VECTOR, call, fields, serves


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool
) -> Tensor:
    """softmax(QKᵀ/√d + mask) V, each [batch, heads, T, d_head]. `causal` needs Tq = Tk."""
    dtype = values.dtype
    queries, keys = queries.to(dtype), keys.to(dtype)
    if serves(values):
        if mask is not None:
            mask = mask.float().expand(*queries.shape[:3], keys.size(2))
        return _Attention.apply(queries, keys, values, mask, causal, torch.is_grad_enabled())
    # On a CPU torch's bf16 attention is several times slower than its float32 one.
    inner = torch.float32 if values.is_cpu and dtype == torch.bfloat16 else dtype
    if mask is not None:  # the fused kernels take a mask only with four axes
        mask = mask.to(inner)[(None,) * (4 - mask.dim())]
    with torch.autocast(values.device.type, enabled=False):
        q, k, v = queries.to(inner), keys.to(inner), values.to(inner)
        return scaled_dot_product_attention(q, k, v, mask, is_causal=causal).to(dtype)


class _View(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), *fields(ctypes.c_int64, "batch head row"))


class _Job(ctypes.Structure):
    _fields_ = (
        *fields(ctypes.c_int64, "sentences heads queries keys size causal"),
        *fields(_View, "q k v mask weights out q_grad k_grad v_grad"),
    )


def _run(causal: bool, backward: bool, *tensors: Tensor | None) -> None:
    """`tensors` stand in the order of `_Job`'s views."""
    q, k, v = tensors[:3]
    assert q is not None and k is not None and v is not None
    assert k.shape == v.shape == (*q.shape[:2], k.size(2), q.size(3))
    views = [_View() if t is None else _View(t.data_ptr(), *t.stride()[:3]) for t in tensors]
    job = _Job(*q.shape[:3], k.size(2), q.size(3), causal, *views)
    call("attention", job, q.dtype, backward)


def _adjacent(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _empty_by_position(like: Tensor) -> Tensor:
    """Laid out as [batch, T, heads, d_head], so that merging the heads copies nothing."""
    batch, heads, length, size = like.shape
    return like.new_empty(batch, length, heads, size).transpose(1, 2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, training: bool
    ) -> Tensor:
        q, k, v = map(_adjacent, (q, k, v))
        width = -(-k.size(2) // WIDEST_VECTOR) * WIDEST_VECTOR
        weights = torch.empty(*q.shape[:3], width) if training else None
        out = _empty_by_position(q)
        _run(causal, False, q, k, v, None if mask is None else _adjacent(mask), weights, out)
        ctx.save_for_backward(q, k, v, weights)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, weights = ctx.saved_tensors
        mask_grad = torch.empty(*q.shape[:3], k.size(2)) if ctx.needs_input_grad[3] else None
        results = [_empty_by_position(x) for x in (q, k, v)]
        _run(False, True, q, k, v, mask_grad, weights, _adjacent(grads[0]), *results)
        return *results, mask_grad, None, None
