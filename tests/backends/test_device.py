import _ctypes
import os
import shutil
import subprocess
import sys

import pytest

from ots.backends.models import _has_gpu_driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="LD_LIBRARY_PATH is Linux's")


def device(folder):
    """In a new process, beside a stand-in for a PyTorch that has a GPU."""
    (folder / "torch.py").write_text("class cuda:\n    is_available = lambda: True")
    program = (
        "import sys; sys.path.insert(0, sys.argv[1])\n"
        "from ots.backends.models import _device; print(_device('torch'), 'torch' in sys.modules)"
    )
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    command = [sys.executable, "-c", program, folder]
    return subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": paths}, text=True)


@pytest.mark.skipif(not hasattr(_ctypes, "__file__"), reason="no library to stand in for a driver")
def test_a_driver_that_is_only_on_the_library_path_is_found(tmp_path):
    shutil.copy(_ctypes.__file__, tmp_path / "libcuda.so.1")
    assert device(tmp_path) == "cuda True\n"


@pytest.mark.skipif(_has_gpu_driver(), reason="this machine has a GPU driver")
def test_without_a_driver_torch_is_not_imported(tmp_path):
    assert device(tmp_path) == "cpu False\n"
