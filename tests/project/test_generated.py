import subprocess
import sys

from tests.support.frameworks import ROOT


def test_generated_files_match_their_sources():
    done = subprocess.run([sys.executable, ROOT / "tools/generate.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}Run python tools/generate.py"
