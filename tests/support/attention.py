"""Attention on arrays: by the primitive, and by its formula in float64."""

import numpy as np

from drupe import Attention
from support.views import md_of


def normal(*dims):
    return np.random.default_rng(dims).standard_normal(dims, np.float32)


def primitive_for(query, key, value, mask=None, **options):
    if mask is not None:
        options["mask_md"] = md_of(mask.view(np.uint8) if mask.dtype == bool else mask)
    return Attention(md_of(query), md_of(key), md_of(value), **options)


def attend(query, key, value, mask=None, dst=None, **options):
    masks = {} if mask is None else {"mask": mask}
    dst_md = None if dst is None else md_of(dst)
    primitive = primitive_for(query, key, value, **masks, dst_md=dst_md, **options)
    assert primitive.impl in primitive.explain()
    return primitive.execute(query=query, key=key, value=value, dst=dst, **masks)["dst"].numpy()


def formula(query, key, value, mask=None, scale=None, causal=False, causal_offset=0):
    query, key, value = (x.astype(float) for x in (query, key, value))
    if key.ndim > 2 and query.ndim > 2 and query.shape[-3] > 1:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], causal_offset), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return powers @ value / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
