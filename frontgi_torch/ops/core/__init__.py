"""What every operator is defined with: the libraries, autograd, memory and torch's private names."""
