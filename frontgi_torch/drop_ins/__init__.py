"""What the drop-ins of both peers share: above all, the checks of what may run on the kernels."""
