import shutil
import subprocess

from tests.support.programs import ROOT, environment


def test_with_no_network_the_demo_says_so_and_runs_within_its_budget(tmp_path):
    variables = environment(
        HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub"), BALLAST_CACHE=str(tmp_path / "cache")
    )
    result = subprocess.run(
        [ROOT / "scripts/demo.sh"], env=variables, capture_output=True, text=True, timeout=900
    )
    shutil.rmtree(tmp_path / "cache")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("RANDOM WEIGHTS") == 4
    assert "cosine similarity in 384 dimensions" in result.stdout
    assert "Budget: 384 MiB" in result.stdout.splitlines()[-1]
