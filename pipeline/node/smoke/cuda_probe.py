#!/usr/bin/env python3
"""Runs one CUDA kernel on every GPU and checks its numbers. It needs Python and a driver only.

Prints one JSON document. Exit code 0: all right; 1: an error or a wrong number; 3: no driver.
"""

import ctypes
import json
import sys
from array import array

COUNT = 1 << 20
_THREADS = 256

# out[i] = 3 * in[i] + i. An old PTX version and target, which every driver since Kepler compiles.
PTX = """
.version 6.0
.target sm_35
.address_size 64

.visible .entry scale(.param .u64 source, .param .u64 result)
{
    .reg .b32 %block, %width, %thread, %index, %value;
    .reg .b64 %from, %to, %offset;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    mul.wide.u32 %offset, %index, 4;

    ld.param.u64 %from, [source];
    cvta.to.global.u64 %from, %from;
    add.u64 %from, %from, %offset;
    ld.global.u32 %value, [%from];
    mad.lo.u32 %value, %value, 3, %index;

    ld.param.u64 %to, [result];
    cvta.to.global.u64 %to, %to;
    add.u64 %to, %to, %offset;
    st.global.u32 [%to], %value;
    ret;
}
"""


class CudaError(Exception):
    pass


class Cuda:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def __call__(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(code, ctypes.byref(name))
            raise CudaError(f"{function} failed with {(name.value or b'error').decode()} ({code})")


def compute(cuda: Cuda, device: ctypes.c_int, numbers: "array[int]") -> "array[int]":
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    cuda("cuCtxSetCurrent", context)
    cuda("cuModuleLoadData", ctypes.byref(module), PTX.encode())
    cuda("cuModuleGetFunction", ctypes.byref(kernel), module, b"scale")

    size = ctypes.c_size_t(len(numbers) * numbers.itemsize)
    source, result = ctypes.c_uint64(), ctypes.c_uint64()
    cuda("cuMemAlloc_v2", ctypes.byref(source), size)
    cuda("cuMemAlloc_v2", ctypes.byref(result), size)
    cuda("cuMemcpyHtoD_v2", source, numbers.tobytes(), size)
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(source), ctypes.addressof(result))
    grid, block = (len(numbers) // _THREADS, 1, 1), (_THREADS, 1, 1)
    cuda("cuLaunchKernel", kernel, *grid, *block, 0, None, parameters, None)
    cuda("cuCtxSynchronize")
    answer = ctypes.create_string_buffer(size.value)
    cuda("cuMemcpyDtoH_v2", answer, result, size)
    cuda("cuDevicePrimaryCtxRelease", device)
    return array("I", answer.raw)


def probe(cuda: Cuda) -> list[dict[str, object]]:
    count = ctypes.c_int()
    cuda("cuInit", 0)
    cuda("cuDeviceGetCount", ctypes.byref(count))
    if not count.value:
        raise CudaError("the driver has no GPU")
    numbers = array("I", (index * 2654435761 % 2**32 for index in range(COUNT)))
    expected = array("I", ((3 * number + index) % 2**32 for index, number in enumerate(numbers)))
    devices: list[dict[str, object]] = []
    for ordinal in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        cuda("cuDeviceGet", ctypes.byref(device), ordinal)
        cuda("cuDeviceGetName", name, len(name), device)
        if compute(cuda, device, numbers) != expected:
            raise CudaError(f"GPU {ordinal}, {name.value.decode()}, computed wrong numbers")
        devices.append({"name": name.value.decode(), "values": COUNT})
    return devices


def main() -> int:
    try:
        print(json.dumps({"devices": probe(Cuda(ctypes.CDLL("libcuda.so.1")))}))
    except (CudaError, OSError) as error:
        print(json.dumps({"error": str(error)}))
        return 1 if isinstance(error, CudaError) else 3
    return 0


if __name__ == "__main__":
    sys.exit(main())
