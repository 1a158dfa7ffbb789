"""The back ends that load weights on this machine: llama.cpp and transformers."""
