import shutil
import subprocess
import sys

import pytest

from models import jit

HEADER = "from models.jit import kernel\n"
CALLER = f"{HEADER}from models.rules.fees import fee\n@kernel\ndef cost(x): return x + fee()"
SCRIPT = """
from models import caller, jit
print(jit.is_stored(caller.cost), caller.cost(10), len(caller.cost.stats.cache_hits))
"""


@pytest.mark.slow
def test_a_stored_kernel_is_reused_until_one_that_it_calls_changes(tmp_path):
    package = tmp_path / "models"
    (package / "rules").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    shutil.copy(jit.__file__, package)

    def run_with_fee(fee):
        (package / "rules" / "fees.py").write_text(f"{HEADER}@kernel\ndef fee(): return {fee}")
        return subprocess.check_output([sys.executable, "-Bc", SCRIPT], cwd=tmp_path).split()

    assert run_with_fee(fee=1) == [b"False", b"11", b"0"]
    assert run_with_fee(fee=1) == [b"True", b"11", b"1"]
    assert run_with_fee(fee=2) == [b"False", b"12", b"0"]
