"""What `make demo` and `make install` show while they build."""

import subprocess

from tests.support.programs import ROOT

STEPS = 'for step in $(seq 200); do echo "[$step/200] Building file$step"; done'


def progress(log, script):
    command = [ROOT / "scripts/progress.sh", "Building", log, "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_build_shows_each_tenth_and_logs_the_rest(tmp_path):
    result = progress(tmp_path / "log", STEPS)
    assert result.returncode == 0
    assert [line.strip() for line in result.stdout.splitlines()[1:-1]] == [f"{n}0%" for n in range(1, 11)]
    assert len((tmp_path / "log").read_text().splitlines()) == 200


def test_a_failure_shows_the_end_of_the_log_and_names_it(tmp_path):
    result = progress(tmp_path / "log", STEPS + "; echo 'error: no room' >&2; exit 2")
    assert result.returncode != 0
    assert "error: no room" in result.stderr
    assert str(tmp_path / "log") in result.stderr
    assert "file100" not in result.stderr
