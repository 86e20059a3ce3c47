"""What a file may claim. docs/models.md states these."""

OLDEST_OPSET = 7
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}  # a later form of an operator is untested, so refused
FILE_BYTES = 2**31 - 1  # protobuf's own limit; larger weights are external data
NODES = 1_000_000  # with subgraphs, and with functions inlined
NESTING = 24  # of subgraphs and function calls
RANK = 32
ELEMENTS = 2**34  # of a tensor, stored or declared
SPARSE_BYTES = 2**30  # of all sparse tensors, once they are dense


def newest_opset(domain: str) -> int:
    return NEWEST_OPSETS.get(domain, 1)
