#!/usr/bin/env bash
# Installs the committed tree in every supported way, each into a new environment outside the
# checkout, and runs a layer and a kNN there. The manylinux wheel also runs on the oldest and newest torch,
# and with each interpreter that OTHER_PYTHONS lists. Name "wheel" to check only that.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
make -C "$repository" wheel >/dev/null
wheel=$(ls -t "$repository"/dist/*manylinux*.whl | head -n 1)
git clone --quiet "$repository" source
echo "${TORCH:-torch}" >torch.txt

new_environment() {
  rm -rf env
  "${PYTHON:-python3}" -m venv env
}

# The constraint only spares the isolated builds a download of the CUDA torch.
constrained() {
  PIP_CONSTRAINT=$work/torch.txt PIP_BUILD_CONSTRAINT=$work/torch.txt "$@"
}

check() {
  env/bin/python - "$1" <<'PYTHON'
import importlib.resources, sys, torch, torch_geometric.nn as pyg
from frontgi_torch.nn import GCNConv, knn_graph

x = torch.randn(500, 8, requires_grad=True)
edge_index = knn_graph(x, 5)
assert torch.equal(edge_index[0].view(500, 5).sort()[0], torch.cdist(x.double(), x.double()).topk(6, largest=False)[1][:, 1:].sort()[0])
ours, theirs = GCNConv(8, 8), pyg.GCNConv(8, 8)
theirs.load_state_dict(ours.state_dict())
torch.testing.assert_close(*(torch.autograd.grad(layer(x, edge_index).square().sum(), x) for layer in (ours, theirs)))
torch.testing.assert_close(torch.jit.script(ours)(x, edge_index), theirs(x, edge_index))
for shipped in ("py.typed", "cmake/frontgi-config.cmake"):
    assert importlib.resources.files("frontgi_torch").joinpath(shipped).is_file()
print(f"{sys.argv[1]}: works on Python {sys.version.split()[0]} and torch {torch.__version__}")
PYTHON
}

if [ "${1:-}" != wheel ]; then
  new_environment
  env/bin/pip install --quiet build
  constrained env/bin/python -m build --sdist --outdir dist source >/dev/null
  for origin in ./source "git+file://$work/source" dist/*.tar.gz; do
    new_environment
    constrained env/bin/pip install --quiet --no-compile "$origin"
    check "$origin"
  done
fi

check_wheel() {
  PYTHON=$1 new_environment
  CXX=false env/bin/pip install --quiet --no-compile "$2" "$wheel"
  check "the wheel"
  env/bin/python -m frontgi_torch --check
}

for torch in 'torch==2.10.*' torch; do check_wheel "${PYTHON:-python3}" "$torch"; done
for python in ${OTHER_PYTHONS:-}; do check_wheel "$python" torch; done
