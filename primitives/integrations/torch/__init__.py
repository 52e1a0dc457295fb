"""`torch.cat` on the library's kernels and PyTorch's own threads.

Importing this registers two operators, each the other's gradient: `torch.ops.primitives.cat` and
`torch.ops.primitives.split`. It changes nothing else.
"""

from primitives.integrations.torch.routing import cat

__all__ = ["cat"]
