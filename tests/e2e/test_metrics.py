import concurrent.futures

import pytest

from tests.support.daemon import refused

FAMILIES = """
    ballast_memory_pressure_ratio ballast_gc_runs_total ballast_gc_released_bytes_total ballast_cache_bytes
    ballast_cache_hits_total ballast_cache_misses_total ballast_cache_evictions_total
    ballast_memory_budget_bytes ballast_memory_peak_bytes ballast_memory_used_bytes
    ballast_memory_allocated_bytes_total ballast_memory_freed_bytes_total ballast_model_resident_bytes
    ballast_paged_in_bytes_total ballast_evicted_bytes_total ballast_requests_total
    ballast_request_duration_seconds ballast_time_to_first_token_seconds ballast_generated_tokens_total
    ballast_queued_requests process_resident_memory_bytes process_cpu_seconds_total process_open_fds
    process_start_time_seconds ballast_expert_hits_total ballast_expert_misses_total
"""


def test_every_family_is_declared_from_the_start_with_no_model_series(start, zoo):
    daemon = start("--models", zoo)
    text = daemon.get("/metrics")[1]
    assert [name for name in FAMILIES.split() if f"# TYPE {name} " not in text] == []
    assert "model=" not in text
    assert daemon.metric("ballast_memory_budget_bytes", device="cpu") == 512 << 20
    assert daemon.metric("process_resident_memory_bytes") == pytest.approx(daemon.status("VmRSS"), rel=0.03)


def test_allocated_minus_freed_is_used_in_every_scrape_under_load(shared):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        work = pool.submit(shared.generate, "endless", "text", max_tokens=3000, ignore_eos=True)
        for _ in range(40):
            values = {
                (s.name, s.labels.get("purpose")): s.value
                for family in shared.families()
                for s in family.samples
                if s.labels.get("device") == "cpu"
            }
            for purpose in ("weights", "activations", "state", "requests", "runtime"):
                allocated, freed, used = (
                    values[f"ballast_memory_{name}", purpose]
                    for name in ("allocated_bytes_total", "freed_bytes_total", "used_bytes")
                )
                assert allocated - freed == used
        work.result()


def test_requests_are_counted_by_model_and_code_and_made_up_names_mint_no_series(start, zoo):
    daemon = start("--models", zoo)
    daemon.generate("llama", "text", max_tokens=7, ignore_eos=True)
    list(daemon.api.Generate(model="llama", text="text", max_tokens=3, ignore_eos=True))
    with refused("INVALID_ARGUMENT"):
        daemon.generate("llama", "")
    for number in range(5):
        with refused("NOT_FOUND"):
            daemon.generate(f"made-up-{number}", "text")

    assert daemon.metric("ballast_requests_total", model="llama", code="OK") == 2
    assert daemon.metric("ballast_requests_total", model="llama", code="INVALID_ARGUMENT") == 1
    assert daemon.metric("ballast_requests_total", model="(unknown)", code="NOT_FOUND") == 5
    assert daemon.metric("ballast_generated_tokens_total", model="llama") == 10
    assert daemon.metric("ballast_time_to_first_token_seconds_count", model="llama") == 2
    assert daemon.metric("ballast_request_duration_seconds_bucket", model="llama", le="+Inf") == 3
    assert daemon.metric("ballast_queued_requests") == 0
    assert daemon.metric("ballast_model_resident_bytes", model="llama") == daemon.used("weights") > 0
    assert "made-up" not in daemon.get("/metrics")[1]


def test_the_number_of_model_series_is_capped(start, zoo, tmp_path):
    (tmp_path / "many").mkdir()
    daemon = start("--models", tmp_path / "many")
    for number in range(270):
        (tmp_path / f"many/m{number}").symlink_to(zoo / "ids-only")
        daemon.logits(f"m{number}", [3])
    assert (
        len({sample.labels.get("model") for family in daemon.families() for sample in family.samples}) < 262
    )
    assert daemon.metric("ballast_requests_total", code="OK") == 270
