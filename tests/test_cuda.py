"""What only a real GPU can show: streams, waits and graph capture."""

import pytest
import torch
from brute_force import brute_knn
from support import assert_near, csr_edges, messy_edges, run_python, star_edges
from test_process import LAYERS, forward_and_backward

import frontgi_torch
from frontgi_torch import Graph, ops

pytestmark = pytest.mark.cuda_only


@pytest.mark.parametrize("prepare", [Graph.from_edge_index, lambda edge_index: edge_index])
@pytest.mark.parametrize("name", LAYERS)
def test_a_training_step_can_be_captured(name, prepare):
    """Capture fails on any wait for the host, and on any allocation outside torch's allocator."""
    edge_index = torch.cat([star_edges(999), messy_edges(1000)], 1)
    weights = [torch.rand(edge_index.size(1))] * name.startswith("gcn")
    arguments = (LAYERS[name](), torch.randn(1000, 70), prepare(edge_index), *weights)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        forward_and_backward(*arguments)  # cuBLAS sets itself up outside the capture
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=side):
        replayed = forward_and_backward(*arguments)
    arguments[1].normal_()
    captured.replay()
    with torch.cuda.stream(side):
        side.wait_stream(torch.cuda.default_stream())
        torch.testing.assert_close(replayed, forward_and_backward(*arguments))


def test_input_made_on_a_side_stream():
    edge_index, x = messy_edges(3000), torch.zeros(3000, 4)
    values = torch.randn(3000, 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # work on any other stream would see the zeros
        x += values
        found, summed = frontgi_torch.select_knn(x, 5), frontgi_torch.aggregate(x, edge_index)
    torch.cuda.synchronize()
    torch.testing.assert_close(found, brute_knn(values, 5), rtol=0, atol=0)
    assert torch.equal(summed, frontgi_torch.aggregate(values, edge_index))


def test_tensors_on_two_devices_are_refused():
    x, edge_index = torch.ones(9, 2), messy_edges(9)
    for arguments in ((x.cpu(), edge_index), (x, edge_index.cpu())):
        with pytest.raises(RuntimeError, match="same device"):
            frontgi_torch.aggregate(*arguments)


@pytest.mark.parametrize("width", [64, 512])
def test_tf32_follows_torchs_setting(width):
    x, dense, edges = (
        torch.randn(500, width),
        ops.Dense(torch.randn(width, width)),
        csr_edges(messy_edges(500), 500),
    )
    exact = ops.aggregate(x, edges).double() @ dense.weight.double().T
    assert_near(ops.aggregate_update(x, edges, dense), exact)
    torch.set_float32_matmul_precision("high")
    try:
        assert (ops.aggregate_update(x, edges, dense) - exact).abs().max() > 1e-3
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_search_inside_a_model_compiles_with_cuda_graphs():
    def model(x):
        return frontgi_torch.select_knn(2 * x, 4)[1].sum(1)

    compiled = torch.compile(model, mode="reduce-overhead")
    for x in torch.randn(4, 300, 3):
        torch.testing.assert_close(compiled(x), model(x))


def test_preparing_a_bad_graph_raises_and_leaves_the_gpu_usable():
    with pytest.raises(IndexError, match="source index 7"):
        Graph.from_edge_index(torch.tensor([[7], [0]]), 3)
    assert torch.ones(1).item() == 1


def test_a_bad_index_in_a_layer_fails_as_in_torchs_indexing():
    code = """
import torch, frontgi_torch
try:
    frontgi_torch.aggregate(torch.ones(3, 1).cuda(), torch.tensor([[7], [0]]).cuda()).cpu()
except RuntimeError as error:
    print(error)
"""
    assert "device-side assert" in run_python(code)
