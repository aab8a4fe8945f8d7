"""Run tests/support/function_cases/cases.txt in real nnabla, which NNABLA_PYTHON names, and record
the outputs beside it.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.function_cases.running import in_nnabla
from tests.support.function_cases.table import CASES, RECORDING, write_recording


def main():
    results = dict(zip(map(str, CASES), in_nnabla(CASES)))
    if failures := [f"{call}: {result}" for call, result in results.items() if isinstance(result, str)]:
        sys.exit("\n".join(failures))
    write_recording(results)
    print(f"recorded {len(results)} cases in {RECORDING.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
