"""What runs a network. `TorchBackend` is the interface and the reference; the rest are faster."""

from models.rl.backends.numba_backend import FusedNumbaBackend, NumbaBackend
from models.rl.backends.torch_backend import TorchBackend
from models.rl.job import BackendName
from models.rl.networks.network import Network

_FASTEST_FIRST = (FusedNumbaBackend, NumbaBackend, TorchBackend)


def create_backend(network: Network, name: BackendName = "fastest") -> TorchBackend:
    choices = _FASTEST_FIRST if name == "fastest" else (TorchBackend,)
    return next(backend for backend in choices if backend.supports(network))(network)
