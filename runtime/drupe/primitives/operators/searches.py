"""Operators that find elements by their values."""

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...options import flag, integer, real
from ..arguments import create_operator, handle, optional_handle
from ..primitive import Primitive


@public
class TopK(Primitive):
    """The k largest or smallest elements along an axis, the best first, and their `dst_indices`."""

    def __init__(
        self,
        src_md: MemoryDesc,
        k: int,
        axis: int = -1,
        *,
        largest: bool = True,
        dst_md: MemoryDesc | None = None,
        indices_md: MemoryDesc | None = None,
    ) -> None:
        created = create_operator(
            lib.drupe_top_k_create,
            "drupe_top_k_options",
            src_md,
            dst_md,
            k=integer(k, "k"),
            axis=integer(axis, "axis"),
            smallest=not flag(largest, "largest"),
            indices=optional_handle(indices_md, "indices_md"),
        )
        super().__init__(created)


@public
class NonZero(Primitive):
    """As `np.argwhere(src)`, in the first `dst_count` rows of dst."""

    def __init__(self, src_md: MemoryDesc, *, dst_md: MemoryDesc | None = None) -> None:
        super().__init__(
            create_operator(lib.drupe_nonzero_create, "drupe_nonzero_options", src_md, dst_md)
        )


@public
class NonMaxSuppression(Primitive):
    """Chooses among the boxes, `src`, by their scores, `src1`, as ONNX's operator does.

    Each of the first `dst_count` rows of dst is an image, a class and a box.
    """

    def __init__(
        self,
        boxes_md: MemoryDesc,
        scores_md: MemoryDesc,
        max_per_class: int,
        iou_threshold: float,
        score_threshold: float | None = None,
        *,
        centered: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        handle(boxes_md, "boxes_md")
        least = 0 if score_threshold is None else score_threshold
        created = create_operator(
            lib.drupe_suppression_create,
            "drupe_suppression_options",
            boxes_md,
            dst_md,
            scores=handle(scores_md, "scores_md"),
            max_per_class=integer(max_per_class, "max_per_class"),
            iou_threshold=real(iou_threshold, "iou_threshold"),
            has_score_threshold=score_threshold is not None,
            score_threshold=real(least, "score_threshold"),
            centered=flag(centered, "centered"),
        )
        super().__init__(created)
