"""What the PyG and DGL drop-ins share: the gate, the walker of dense networks, and the base class."""
