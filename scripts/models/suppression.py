"""Appends the usual post-processing to a YOLOv8, whose file ends at its raw predictions."""

from pathlib import Path

import onnx

# The predictions hold a box's centre and size, and then a score for each class, along axis 1.
STEPS = """
suppress (float[batch, channels, anchors] predictions)
=> (float[found, 4] boxes, float[found] scores, int64[found] labels, int64[found] pictures)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}, int64[1] end = {1000000},
 int64[1] most = {100}, float[1] overlap = {0.45}, float[1] least = {0.01},
 int64 first = {0}, int64 second = {1}, int64[2] picture_and_box = {0, 2}>
{
    planes = Slice(predictions, zero, four, one)
    all_boxes = Transpose<perm = [0, 2, 1]>(planes)
    all_scores = Slice(predictions, four, end, one)
    chosen = NonMaxSuppression<center_point_box = 1>(all_boxes, all_scores, most, overlap, least)
    chosen_scores = GatherND(all_scores, chosen)
    count = Shape(chosen_scores)
    k = Min(count, most)
    scores, order = TopK(chosen_scores, k)
    best = Gather(chosen, order)
    places = Gather<axis = 1>(best, picture_and_box)
    boxes = GatherND(all_boxes, places)
    pictures = Gather<axis = 1>(best, first)
    labels = Gather<axis = 1>(best, second)
}
"""


def append_to(path: Path) -> None:
    model = onnx.load_model_from_string(path.read_bytes())
    links = [(model.graph.output[0].name, "predictions")]
    graph = onnx.compose.merge_graphs(model.graph, onnx.parser.parse_graph(STEPS), links)
    model.graph.CopyFrom(graph)
    path.write_bytes(model.SerializeToString())
