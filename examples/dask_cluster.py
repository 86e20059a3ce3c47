"""Maps a model over many files of inputs, on a Dask cluster.

    pip install 'drupe[onnx]' distributed
    python examples/dask_cluster.py model.onnx inputs/*.npz --scheduler tcp://HOST:8786

Each .npz file holds one call's inputs by name. The workers need Drupe, and must be able to read
those files, but not the model's. Without --scheduler it starts two workers here, and without any
files it makes up a small model and its inputs.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import drupe


def predict(path: str, model: drupe.Model) -> dict[str, np.ndarray]:
    """Runs on a worker, whose threads all share one model."""
    with np.load(path) as inputs:
        return model.run(dict(inputs))


def predict_all(client: Client, model: drupe.Model, paths: list[str]) -> list[dict]:
    client.run(drupe.set_num_threads, 1)  # Dask runs a task on each core already
    sent = client.scatter(model, broadcast=True, hash=False)  # once, and not with every task
    return client.gather(client.map(predict, paths, model=sent))


def made_up(folder: Path) -> tuple[bytes, list[str]]:
    import onnx

    text = """<ir_version: 10, opset_import: ["": 17]>
        tiny (float[n, 3] x) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
            scores = MatMul(x, w)  y = Softmax(scores) }"""
    paths = [str(folder / f"{n}.npz") for n in range(1, 21)]
    for n, path in enumerate(paths, 1):
        np.savez(path, x=np.random.default_rng(n).standard_normal((n, 3), np.float32))
    return onnx.parser.parse_model(text).SerializeToString(), paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?")
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--scheduler", help="its address")
    args = parser.parse_args()
    if args.model and not args.inputs:
        parser.error("name one or more files of inputs")

    with tempfile.TemporaryDirectory() as folder:
        given = args.model, [str(Path(path).absolute()) for path in args.inputs]
        source, paths = given if args.model else made_up(Path(folder))
        model = drupe.load(source)
        if args.scheduler:
            with Client(args.scheduler) as client:
                results = predict_all(client, model, paths)
        else:
            cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
            with cluster, Client(cluster) as client:
                results = predict_all(client, model, paths)

        for path, outputs in zip(paths, results, strict=True):
            print(Path(path).name, {name: np.shape(y) for name, y in outputs.items()})
        if not args.model:
            for path, outputs in zip(paths, results, strict=True):
                np.testing.assert_allclose(outputs["y"], predict(path, model)["y"], atol=1e-6)


if __name__ == "__main__":
    main()
