import subprocess
import sys
from pathlib import Path


def test_configs_and_missing_models():
    # Importing the Zoo replaces Gymnasium's TimeLimit for the whole process, so these tests get their own.
    here = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(here / "isolated.py")]
    done = subprocess.run(command, cwd=here.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
