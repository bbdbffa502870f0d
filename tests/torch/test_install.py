"""What install() says when it cannot work, and its cache. PyTorch and the compiler are stand-ins."""

import os
import sys
import tempfile
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gpucache.torch
from gpucache.torch import _build, _install

COMPILER = """#!/bin/sh
echo >>"$0.calls"
while [ "$1" != -o ]; do shift; done
sleep 0.2
echo whole >"$2"
"""


class InstallTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.write("torch/include/c10/cuda/CUDACachingAllocator.h", "")
        self.write(
            "nvidia/cu99/include/cuda_runtime_api.h", "#define CUDART_VERSION  99000"
        )
        self.write("compiler", COMPILER).chmod(0o700)
        environment = {
            "XDG_CACHE_HOME": str(self.folder),
            "CXX": str(self.folder / "compiler"),
        }
        self.enterContext(mock.patch.dict(os.environ, environment))
        self.torch = SimpleNamespace(
            __file__=str(self.folder / "torch" / "__init__.py"),
            __version__="2.11.0+cu990",
            version=SimpleNamespace(cuda="99.0"),
            cuda=SimpleNamespace(
                is_initialized=lambda: False, Stream=type("Stream", (), {})
            ),
            _C=SimpleNamespace(_cudart=SimpleNamespace()),
            distributed=SimpleNamespace(is_available=lambda: False),
        )
        self.enterContext(mock.patch.dict(sys.modules, torch=self.torch))
        self.enterContext(mock.patch.object(_install, "_adapter", None))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def assert_refused(self, pattern):
        self.assertRaisesRegex(RuntimeError, pattern, gpucache.torch.install)

    def test_a_cpu_build(self):
        self.torch.version.cuda = None
        self.assert_refused("without CUDA")

    def test_too_late(self):
        self.torch.cuda.is_initialized = lambda: True
        self.assert_refused("before anything uses the GPU")

    def test_other_releases(self):
        for self.torch.__version__ in ("2.8.0", "1.13.1", "3.0.0a0", "unknown"):
            self.assert_refused(f"supports PyTorch .* this is {self.torch.__version__}")

    def test_no_compiler(self):
        os.environ["CXX"] = "absent-compiler"
        self.assert_refused("absent-compiler.*not found")
        os.environ |= {"CXX": "", "PATH": str(self.folder)}
        self.assert_refused("none is on PATH")

    def test_a_failed_compilation_is_shown_and_not_kept(self):
        self.write("compiler", COMPILER + "echo the reason >&2; exit 1")
        self.assert_refused("(?s)could not compile.*the reason")
        self.assertEqual(list(self.folder.rglob("*.so")), [])

    def test_no_headers(self):
        self.torch.version.cuda = "98.0"
        self.assert_refused("headers of CUDA 98.*CUDA_HOME")

    def test_no_cache_folder(self):
        os.environ["XDG_CACHE_HOME"] = str(self.write("file", ""))
        self.assert_refused("XDG_CACHE_HOME")

    def test_many_processes_compile_once_for_each_version(self):
        versions = [
            _build.Torch(self.folder / "torch", v, "99.0") for v in ("2.11.0", "2.11.1")
        ]
        with ProcessPoolExecutor(8) as executor:
            paths = set(executor.map(_build.adapter, versions * 4))
        self.assertEqual([path.read_text() for path in paths], ["whole\n"] * 2)
        self.assertEqual((self.folder / "compiler.calls").read_text(), "\n\n")
        os.environ["CXX"] = "absent-compiler"
        self.assertIn(_build.adapter(versions[0]), paths)

    def test_a_second_call(self):
        with mock.patch.object(_install, "_Adapter") as adapter:
            for options in ("wait_ms=1", "wait_ms=1", None):
                gpucache.torch.install(options)
            self.assertRaisesRegex(
                RuntimeError, "already", gpucache.torch.install, "wait_ms=2"
            )
        adapter.return_value.install.assert_called_once_with("wait_ms=1")

    def test_options_are_text(self):
        self.assertRaises(TypeError, gpucache.torch.install, {"wait_ms": 1})
        self.assertRaises(ValueError, gpucache.torch.install, "wait_ms=1\0")


if __name__ == "__main__":
    unittest.main()
