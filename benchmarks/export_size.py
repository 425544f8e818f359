"""Time and peak memory of `spanloop export` by project size, against a stand-in for Label Studio.

python -m benchmarks.export_size 1000 10000 100000
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests import clinic
from tests.transfer.fake_studio import FakeStudio


def measure(size: int) -> str:
    studio = FakeStudio()
    samples = [({"body": one.text}, clinic.answer(one)) for one in clinic.sentences(200)]
    for number in range(size):
        data, result = samples[number % len(samples)]
        studio.add(data, *[result] * (number % 2))
    with studio.serving() as url, TemporaryDirectory() as folder:
        out = Path(folder, "export.jsonl")
        command = [Path(sys.executable).with_name("spanloop"), "export", "--project", "1", "--out", out]
        variables = os.environ | {"LABEL_STUDIO_URL": url, "LABEL_STUDIO_API_KEY": "unused"}
        started = time.monotonic()
        with subprocess.Popen(command, env=variables) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        if status or out.read_bytes().count(b"\n") != size:
            sys.exit(f"The export of {size} tasks failed or is incomplete.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu = usage.ru_utime + usage.ru_stime
    return f"{size:,} tasks: {seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB at most"


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(measure(int(argument)))
