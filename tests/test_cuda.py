"""What only a real GPU can show: streams, waits and graph capture."""

import copy
import os
import warnings
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from brute_force import brute_knn
from device_cases import tf32
from drop_ins import CASES, inputs
from support import assert_near, csr_edges, messy_edges, run_python, star_edges
from test_process import LAYERS, forward_and_backward

import frontgi_torch
from frontgi_torch import Graph, ops
from frontgi_torch.functional import epilogues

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


@pytest.mark.parametrize("points", [300, 30_000])
def test_a_gravnet_step_can_be_captured(points):
    layer, x = frontgi_torch.nn.GravNetConv(5, 8, 3, 6, 10), torch.randn(points, 5)
    batch, side = torch.arange(points) * 3 // points, torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        forward_and_backward(layer, x, batch)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=side):
        replayed = forward_and_backward(layer, x, batch)
    x.normal_(), batch.copy_(batch.flip(0) % 2)
    captured.replay()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.testing.assert_close(replayed, forward_and_backward(layer, x, batch))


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


def test_an_error_after_a_failed_assertion_is_not_called_out_of_memory():
    code = """
import contextlib, torch, frontgi_torch
x, edge_index = torch.ones(100_000, 512).cuda(), torch.tensor([[7], [0]]).cuda()
graph = frontgi_torch.Graph.from_edge_index(edge_index, len(x))
torch.cuda.empty_cache()
with contextlib.suppress(RuntimeError):
    frontgi_torch.aggregate(x[:3], edge_index).cpu()
try:
    frontgi_torch.aggregate(x, graph)
except RuntimeError as error:
    print(type(error).__name__, error)
"""
    printed = run_python(code)
    assert "device-side assert" in printed and "OutOfMemory" not in printed


def test_running_out_of_memory_is_torchs_error():
    with pytest.raises(torch.OutOfMemoryError):
        frontgi_torch.aggregate(torch.ones(9, 4096), messy_edges(9), num_targets=30_000_000)


@pytest.mark.parametrize("allocator", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_a_step_can_be_captured_with_any_allocator(allocator):
    code = """
import torch, frontgi_torch.nn
conv, x = frontgi_torch.nn.GCNConv(32, 8).cuda(), torch.randn(600, 32).cuda().requires_grad_()
edge_index, side = torch.randint(600, (2, 4000)).cuda(), torch.cuda.Stream()
step = lambda: torch.autograd.grad(conv(x, edge_index).square().sum(), [x, conv.lin.weight])
torch.cuda.synchronize()
with torch.cuda.stream(side):
    right = step()
torch.cuda.synchronize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
    found = step()
graph.replay()
torch.testing.assert_close(found, right)
"""
    run_python(code, env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator})


def test_a_parameter_as_x_sees_that_tf32_is_off_again():
    x, dense = torch.randn(500, 64), ops.Dense(torch.randn(64, 64))
    edges = csr_edges(messy_edges(500), 500)
    exact = ops.aggregate_update(x, edges, dense)
    with tf32():
        ops.aggregate_update(x, edges, dense)
    assert torch.equal(ops.aggregate_update(torch.nn.Parameter(x, False), edges, dense), exact)


@pytest.mark.parametrize("wrap", [torch.clone, torch.nn.Parameter])
def test_a_card_without_kernels_gets_the_stand_in(wrap, monkeypatch):
    edges, warned = csr_edges(messy_edges(50), 50), []
    monkeypatch.setattr(
        "frontgi_torch.ops.core.cuda.why_no_kernels", lambda index: "this is a test"
    )
    monkeypatch.setattr("frontgi_torch.ops.core.native_calls._warn_once", warned.append)
    ops.aggregate(wrap(torch.randn(50, 2)), edges)
    ops.edge_softmax(None, None, wrap(torch.randn(50, 2)), edges, torch.empty(50, 0), False)
    assert warned == ["this is a test"] * 2


def test_float16_trains_where_torch_may_sum_in_float16(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", True)
    grad, x = torch.randn(2, 300, 16, dtype=torch.float16)
    assert_near(torch.ops.frontgi.weight_gradient(grad, x), grad.double().T @ x.double(), 128)


def test_a_batch_on_the_cpu_is_moved_as_in_pyg():
    x, batch = torch.randn(60, 3), torch.arange(60) // 20
    for search in (
        partial(frontgi_torch.knn_graph, x, 4),
        partial(frontgi_torch.radius_graph, x, 1.0),
    ):
        assert torch.equal(search(batch.cpu()), search(batch))


def test_rows_that_are_more_than_4_gib_apart():
    x = torch.empty(2**30 + 8).as_strided((2, 4), (2**30 + 4, 1)).copy_(torch.randn(2, 4))
    assert torch.equal(frontgi_torch.aggregate(x, torch.tensor([[1, 0], [0, 1]])), x.flip(0))


def waits_in(step):
    step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.is_dgl])
def test_no_layer_waits_where_stock_does_not(name, reference_search):
    case, (x, edge_index, weight) = CASES[name], inputs()

    def step_of(layer):
        def step():
            out = case.call(layer, x.requires_grad_(), edge_index, weight)
            if out.requires_grad:  # labels are spread without gradients
                out.sum().backward()

        return step

    ours = waits_in(step_of(frontgi_torch.convert(case.build(pyg))))
    assert ours == 0 or ours <= waits_in(step_of(case.build(pyg)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(40_000, 64), (70_008, 37), (9, 250_000)])
@pytest.mark.parametrize("p", [0.1, 0.5])
def test_the_epilogue_draws_torchs_mask_and_leaves_the_generator_as_torch_does(dtype, shape, p):
    x = torch.rand(shape, dtype=dtype).add(1).requires_grad_()
    assert epilogues.can_drop(x)

    def outcome(drop):
        torch.manual_seed(3)
        out = drop()
        return out, torch.autograd.grad(out, x, x)[0], torch.rand(3)

    ours = outcome(lambda: epilogues.run(x, ops.Norm("none"), epilogues.Tail(p=p)))
    torch.testing.assert_close(ours, outcome(lambda: torch.nn.functional.dropout(x, p)))


@pytest.mark.parametrize("cls", [pyg.GCN, pyg.GraphSAGE, pyg.GIN])
def test_a_large_model_with_dropout_trains_as_stock_does_from_one_seed(cls):
    x, edge_index = torch.randn(40_000, 64), messy_edges(40_000)
    stock = cls(64, 64, 3, 7, dropout=0.4, norm="batch_norm")

    def losses(model):
        torch.manual_seed(5)
        optimiser, found = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(4):
            optimiser.zero_grad()
            found.append((model(x, edge_index) - x[:, :7]).square().mean())
            found[-1].backward()
            optimiser.step()
        return torch.stack(found)

    ours = losses(frontgi_torch.convert(copy.deepcopy(stock)))
    torch.testing.assert_close(ours, losses(stock), rtol=1e-4, atol=0)
