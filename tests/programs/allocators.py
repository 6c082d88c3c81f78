"""CuPy and PyTorch with another allocator than their own."""

import os

from frame import dispatch, measure


def stream_ordered_cupy(fixed):
    """CuPy takes its arrays from CUDA's own pool, and each step reads a residual back."""
    import cupy
    from cupy.cuda import runtime

    cupy.cuda.set_allocator(cupy.cuda.malloc_async)
    if fixed:
        pool = runtime.deviceGetDefaultMemPool(0)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 1 << 40)
    x = cupy.ones(32 << 20, dtype="float32")

    def step():
        residual = (x * x)[:1].copy()
        runtime.deviceSynchronize()
        residual.get()

    measure(12, step, runtime.deviceSynchronize)


def uncached_training(fixed):
    """A debugging switch was left on, so the main thread and autograd's allocate every tensor afresh."""
    if not fixed:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    import torch

    batch = torch.randn(4096, 2048, device="cuda")
    weights = [torch.randn(2048, 2048, device="cuda", requires_grad=True) for _ in range(2)]

    def step():
        (torch.tanh(batch @ weights[0]) @ weights[1]).mean().backward()
        with torch.no_grad():
            for weight in weights:
                weight.sub_(weight.grad, alpha=1e-3)
                weight.grad = None

    measure(4, step, torch.cuda.synchronize)


if __name__ == "__main__":
    dispatch({"stream-ordered-cupy": stream_ordered_cupy, "uncached-training": uncached_training})
