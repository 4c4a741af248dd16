import csv
import subprocess
import sys

from support import SCRIPT


def test_the_benchmark_times_calls_and_commands_and_counts_their_matrix_work(tmp_path):
    flags = ["--size=small", "--only=with ewc|--help", f"--csv={tmp_path / 'times.csv'}"]
    subprocess.run([sys.executable, SCRIPT.with_name("benchmark.py"), *flags], check=True)
    with (tmp_path / "times.csv").open(encoding="utf-8-sig") as file:
        call, command = csv.DictReader(file)
    assert (call["Case"], command["Case"]) == ("learn with ewc", "scholar --help")
    assert float(call["Matrix work (s)"]) > 0 == float(command["Matrix work (s)"])
    assert float(command["Peak memory (GB)"]) > 0
