"""Numerical loops compiled with numba, and the thread pool that runs them.

Importing this package or `thread_pool` does not import numba.
"""


def compile_kernels() -> None:
    """Compile every kernel and write it to the on-disk cache, for example in an image build."""
    from importlib import import_module
    from pkgutil import walk_packages

    from imputeflow.kernels.jit import KERNEL_REGISTRY

    # A kernel registers itself when its module is imported.
    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    for kernel in KERNEL_REGISTRY:
        kernel.compile()
