"""Defaults that depend on the machine."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def default_precision(accelerator: str) -> str:
    """bf16 only where the hardware computes in it; emulated, it is slower than float32."""
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return "bf16-mixed" if native else "32-true"


def keep_freed_memory() -> None:
    """Have glibc reuse activations' memory. By default it returns it, and every step faults the pages in anew."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_ARENA_MAX, 1)  # or each inference thread would keep a heap of its own


def return_freed_memory() -> None:
    """Or a notebook would hold a run's gigabytes for as long as it is open."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
