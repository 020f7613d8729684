"""Each layer and search is exported at one size, and the file is run by onnxruntime at others."""

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import WIDTH, every_captured_drop_in, inputs
from test_touched_models import Sharing

import frontgi_torch

onnx, onnxruntime, _ = map(pytest.importorskip, ["onnx", "onnxruntime", "onnxscript"])

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore")]

DYNAMIC = torch.export.Dim.DYNAMIC


def exported(model, example, axes, path, traced=False):
    """A function that runs the file, in which the given axis of each input is dynamic."""
    names = [f"input{index}" for index in range(len(example))]
    if traced:
        sizes = {name: {axis: f"{name}_size"} for name, axis in zip(names, axes, strict=True)}
        options = {"dynamo": False, "dynamic_axes": sizes, "opset_version": 18}
    else:
        options = {"dynamic_shapes": tuple({axis: torch.export.Dim.AUTO} for axis in axes)}
    torch.onnx.export(model.eval(), example, path, input_names=names, verbose=False, **options)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)

    def run(*arguments):
        given = {name: value.numpy() for name, value in zip(names, arguments, strict=True)}
        outputs = session.run(None, {used.name: given[used.name] for used in session.get_inputs()})
        return tuple(map(torch.from_numpy, outputs))

    return run


def assert_exports(model, path, **options):
    run = exported(model, inputs(17, torch.float32), (0, 1, 0), path, **options)
    x, edge_index, weight = inputs(60, torch.float32)
    for arguments in [(x, edge_index, weight), (x[:3], edge_index[:, :0], weight[:0])]:
        torch.testing.assert_close(run(*arguments)[0], model(*arguments), rtol=1e-4, atol=1e-5)


@every_captured_drop_in
@pytest.mark.sampled
def test_every_drop_in(case, tmp_path):
    layer = case.build(case.libraries()[1], torch.float32)
    assert_exports(Sharing(case, layer), tmp_path / "model.onnx")


@every_captured_drop_in
def test_the_exporter_that_traces(case, tmp_path):
    layer = case.build(case.libraries()[1], torch.float32)
    assert_exports(Sharing(case, layer), tmp_path / "model.onnx", traced=True)


def test_a_converted_stock_model_also_from_its_exported_program(tmp_path):
    model = frontgi_torch.convert(pyg.GCN(WIDTH, 16, 2, 3, norm="batch_norm")).eval()
    shapes, example = ({0: DYNAMIC}, {1: DYNAMIC}), inputs(17, torch.float32)[:2]
    program = torch.export.export(model, example, dynamic_shapes=shapes)
    with torch.no_grad():
        onnx_program = torch.onnx.export(program, verbose=False)
    other = inputs(60, torch.float32)[:2]
    torch.testing.assert_close(onnx_program(*other)[0], model(*other))


class Searches(torch.nn.Module):
    def forward(self, x, batch, y, batch_y):
        return (
            *frontgi_torch.select_knn(x, 5, batch=batch),
            frontgi_torch.knn_graph(x, 3, batch),
            frontgi_torch.knn_graph(x, 3, loop=True, flow="target_to_source"),
            frontgi_torch.knn(x, y, 4, batch, batch_y),
            frontgi_torch.radius_graph(x, 2.0, batch, max_num_neighbors=3),
            frontgi_torch.radius(x, y, 2.0, max_num_neighbors=3),
        )


def test_the_searches_ties_included(tmp_path):
    def points(count):
        sides = [
            (torch.randint(4, (n, 3)).float(), torch.randint(3, (n,))) for n in (count, count + 3)
        ]
        return *sides[0], *sides[1]

    run = exported(Searches(), points(17), (0, 0, 0, 0), tmp_path / "model.onnx")
    for count in (2, 80):
        other = points(count)
        torch.testing.assert_close(run(*other), Searches()(*other), rtol=0, atol=0)
