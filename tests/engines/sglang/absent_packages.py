"""Lets SGLang be imported without the packages that it names and that no test calls."""

import importlib.abc
import importlib.machinery
import sys
import types

NAMES = """
    aiohttp blake3 compressed_tensors dill einops fastapi gguf jsonschema openai
    partial_json_parser pybase64 referencing requests sentencepiece torchvision tvm_ffi urllib3
    sgl_kernel starlette uvicorn xgrammar zmq
""".split()  # noqa: SIM905

# Those of their names that can be called, by how they start.
FUNCTIONS = {}


class Absent(type):
    """A name that may be imported, derived from and used in annotations."""

    def __new__(cls, name, bases=(), members=None, **_):
        return super().__new__(cls, name, bases, members or {})

    def __init__(cls, *_, **__):
        pass

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"{cls.__name__}.{name}")

    def __getitem__(cls, _):
        return cls

    def __get_pydantic_core_schema__(cls, *_):
        return {"type": "any"}

    def __call__(cls, *args, **keywords):
        for prefix, function in FUNCTIONS.items():
            if cls.__name__.startswith(prefix):
                return function(*args, **keywords)
        raise NotImplementedError(f"{cls.__name__} has no stand-in")


class Package(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}")


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        is_absent = name.split(".")[0] in NAMES
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec):
        return Package(spec.name)

    def exec_module(self, _module):
        pass


def stand_in():
    """A package that is installed is found first."""
    # These would call what they find, so they must look before there is anything.
    import torch._dynamo  # noqa: F401
    from transformers.utils import is_torchvision_available

    is_torchvision_available()
    sys.meta_path.append(Finder())
