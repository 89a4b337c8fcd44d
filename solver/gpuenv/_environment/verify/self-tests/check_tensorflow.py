"""TensorFlow: cuBLAS, cuDNN, its own kernels, XLA and NCCL, in sessions, which 1.x and 2.x both have."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

import loader
import numpy
import reference
import tensorflow as tf

os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
_V1 = getattr(tf.compat, "v1", tf)
_RELEASE = tuple(map(int, re.findall(r"\d+", tf.__version__)[:2]))


def _built_with() -> Dict[str, str]:
    """Return CUDA, CUDNN, CUBLAS and so on, with the versions that end the names of their libraries."""
    info: Dict[str, str] = getattr(tf.sysconfig, "get_build_info", dict)()
    found = {name: info[f"{name.lower()}_version"] for name in ("CUDA", "CUDNN") if f"{name.lower()}_version" in info}
    for folder in ("external/local_config_cuda/cuda/cuda", "third_party/gpus/cuda"):
        header = Path(tf.sysconfig.get_include(), folder, "cuda_config.h")
        if header.exists():
            found.update(re.findall(r'#define TF_(\w+)_VERSION "([\d._]+)"', header.read_text(encoding="utf-8")))
    return found


def describe() -> Dict[str, Any]:
    """Return the build's version, its CUDA and cuDNN, and the file that it was imported from."""
    cuda = cudnn = None
    if tf.test.is_built_with_cuda():
        built = _built_with()
        # On Windows these are the ends of DLL names: 64_112 for CUDA 11.2.
        cuda = ".".join(re.sub(r"^64_(\d+)(\d)$", r"\1.\2", built.get("CUDA", "unknown")).split(".")[:2])
        cudnn = built.get("CUDNN", "").rpartition("_")[2] or None
    return {"version": tf.__version__, "cuda": cuda, "cudnn": cudnn, "file": tf.__file__}


def _session(graph: Any, *, gpu: bool) -> Any:
    """Return a session that never moves an operation to another device."""
    config = _V1.ConfigProto(allow_soft_placement=False, device_count={} if gpu else {"GPU": 0})
    config.gpu_options.allow_growth = True
    return _V1.Session(graph=graph, config=config)


def devices() -> List[Dict[str, Any]]:
    """Return the name and compute capability of each GPU that TensorFlow sees."""
    _session(tf.Graph(), gpu=True).close()  # the first session settles how GPU memory is taken
    listed = import_module("tensorflow.python.client.device_lib").list_local_devices()
    texts = [device.physical_device_desc for device in listed if device.device_type == "GPU"]
    parts = [dict(re.findall(r"(\w[\w ]*): ([^,]*)", text)) for text in texts]
    return [{"name": part["name"], "capability": part["compute capability"]} for part in parts]


def libraries() -> Dict[str, str]:
    """Load the CUDA libraries that TensorFlow needs, and return the reason for each failure."""
    built = _built_with()
    # Early releases have one version for all of the toolkit's libraries, and another for the runtime.
    versions = {
        name: built.get(name.upper(), built.get("CUDA_LIB")) for name in ("cublas", "cufft", "cusolver", "cusparse")
    }
    versions.update(cudnn=built.get("CUDNN"), cudart=built.get("CUDART", built.get("CUDA_LIB") and built["CUDA"]))
    opened = [f"lib{name}.so.{version}" for name, version in versions.items() if version]
    return loader.missing(loader.mapped(r"libtensorflow_framework\.so"), opened)


def _run(places: Sequence[Optional[int]], work: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Build and run a graph. Each input is fed to its place, since constants would be folded on the CPU."""
    names = ["/cpu:0" if place is None else f"/gpu:{place}" for place in places]
    with tf.Graph().as_default() as graph:
        feed = {}
        for name, values in zip(names, inputs):
            with tf.device(name):
                feed[_V1.placeholder(tf.float32, numpy.shape(values))] = values
        with tf.device(names[0]):
            result = work(*feed)
    with _session(graph, gpu=places[0] is not None) as session:
        return numpy.asarray(session.run(result, feed)).tolist()


def check_matrix_product(device: Optional[int]) -> Any:
    """Multiply two matrices."""
    left, right, expected = reference.product()
    # The product alone is cuBLAS's work. The addition needs a kernel from TensorFlow's own library.
    result = _run([device] * 2, lambda a, b: tf.matmul(a, b) + 1, [left, right])
    return result, [[value + 1 for value in row] for row in expected]


def check_convolution(device: Optional[int]) -> Any:
    """Convolve a batch of images."""

    def convolve(images: Any, filters: Any) -> Any:
        images, filters = tf.transpose(images, [0, 2, 3, 1]), tf.transpose(filters, [2, 3, 1, 0])
        return tf.transpose(tf.nn.conv2d(images, filters, [1, 1, 1, 1], "VALID"), [0, 3, 1, 2])

    images, filters, expected = reference.convolution()
    return _run([device] * 2, convolve, [images, filters]), expected


def _formula(x: Any, y: Any) -> Any:
    # A factor of 1 that needs libdevice, from the release on whose Keras optimizers are compiled by default.
    return (x * x + 3 * y) * (tf.sin(x) ** 2 + tf.cos(x) ** 2 if _RELEASE >= (2, 11) else 1)


def _compiled(x: Any, y: Any) -> Any:
    """Compute the formula through XLA, in the way that this release has."""
    if _RELEASE >= (2, 5):
        return tf.function(_formula, jit_compile=True, autograph=False)(x, y)
    return tf.xla.experimental.compile(_formula, [x, y])[0]


def check_compiled_kernel(device: Optional[int]) -> Any:
    """Run a kernel that XLA compiles now, if the build has XLA."""
    if not hasattr(tf, "xla") or not getattr(tf.test, "is_built_with_xla", lambda: os.name != "nt")():
        return None
    first, second, expected = reference.formula()
    return _run([device] * 2, _compiled, [first, second]), expected


def all_reduce(count: int) -> Any:
    """Sum one vector from each GPU through NCCL."""
    if os.name == "nt" or _RELEASE < (1, 13):
        return None
    vectors, expected = reference.shares(count)
    nccl = import_module("tensorflow.python.ops.nccl_ops")
    return _run(range(count), lambda *tensors: nccl.all_sum(tensors), vectors), expected
