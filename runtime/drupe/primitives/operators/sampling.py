"""Operators that read an f32 image at places that another tensor gives."""

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...options import PerAxis, flag, integer, per_axis, real
from ..arguments import create_operator, handle, member
from ..primitive import Primitive


@public
class GridSample(Primitive):
    """Samples src at the places in the grid, `src1`, as ONNX's GridSample does.

    `kind` is "nearest", "linear" or "cubic", and `outside` is "zeros", "border" or "reflection".
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        grid_md: MemoryDesc,
        kind: str = "linear",
        *,
        outside: str = "zeros",
        align_corners: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        created = create_operator(
            lib.drupe_grid_sample_create,
            "drupe_grid_sample_options",
            src_md,
            dst_md,
            grid=handle(grid_md, "grid_md"),
            kind=member("drupe_resize", kind, "GridSample"),
            outside=member("drupe_outside", outside, "GridSample", "outside"),
            align_corners=flag(align_corners, "align_corners"),
        )
        super().__init__(created)


@public
class RoiAlign(Primitive):
    """Pools the regions, `src1`, of the images that `indices` names, as ONNX's RoiAlign does."""

    def __init__(
        self,
        src_md: MemoryDesc,
        regions_md: MemoryDesc,
        indices_md: MemoryDesc,
        output_size: PerAxis,
        kind: str = "average",
        *,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        created = create_operator(
            lib.drupe_roi_align_create,
            "drupe_roi_align_options",
            src_md,
            dst_md,
            regions=handle(regions_md, "regions_md"),
            indices=handle(indices_md, "indices_md"),
            kind=member("drupe_pooling", kind, "RoiAlign"),
            output_size=per_axis(output_size, 2, "output_size"),
            sampling_ratio=integer(sampling_ratio, "sampling_ratio"),
            spatial_scale=real(spatial_scale, "spatial_scale"),
            aligned=flag(aligned, "aligned"),
        )
        super().__init__(created)
