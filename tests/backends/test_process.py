import os
import platform
import subprocess
import sys

import pytest
import torch

from ots.backends.torch_decoder import _turn

PROGRAM = """
import sys
from ots.backends.models import find_model
from ots.prompting.budget import Budget
from ots.prompting.reader import Reader
Reader(find_model(sys.argv[1], backend="torch"), Budget())
import torch
"""


@pytest.mark.slow
@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or torch.cuda.is_available(), reason="it is for a Linux CPU"
)
@pytest.mark.parametrize(("given", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_openmp_is_told_to_spin_briefly_unless_the_user_chose(tiny_model, given, spins):
    kept = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    shown = subprocess.run(
        [sys.executable, "-c", PROGRAM, tiny_model],
        env=kept | given | {"OMP_DISPLAY_ENV": "verbose"},
        check=True,
        capture_output=True,
        text=True,
    ).stderr
    counts = {line.split()[-1] for line in shown.splitlines() if "GOMP_SPINCOUNT" in line}
    assert counts == {f"'{spins}'"}


def test_rope_gives_a_token_the_same_bits_wherever_threads_part_the_pack():
    torch.manual_seed(0)
    heads, turns = torch.randn(997, 12, 64), torch.polar(torch.ones(1), torch.randn(997, 1, 32))
    together, alone, threads = heads.clone(), heads.clone(), torch.get_num_threads()
    torch.set_num_threads(7)
    try:
        _turn(together, turns)
    finally:
        torch.set_num_threads(threads)
    for row in range(len(heads)):
        _turn(alone[row], turns[row])
    assert torch.equal(together, alone)
    expected = torch.view_as_complex(heads.unflatten(-1, (-1, 2))) * turns
    assert torch.allclose(together, torch.view_as_real(expected).flatten(-2), atol=1e-5)
