"""Writes deploy/grafana/dashboards, through the builders of Grafana's own model."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).resolve().parents[1] / "deploy/grafana/dashboards"
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

INSTANCE = 'instance=~"$instance"'
DEVICE = f'{INSTANCE}, device=~"$device"'
MODEL = f'{INSTANCE}, model=~"$model"'
BOTH = f'{DEVICE}, model=~"$model"'


def total(metric: str, where: str, by: str = "") -> str:
    return f"sum{f' by ({by})' if by else ''} ({metric}{{{where}}})"


def rate(metric: str, where: str, by: str = "") -> str:
    return f"sum{f' by ({by})' if by else ''} (rate({metric}{{{where}}}[$__rate_interval]))"


def quantiles(histogram: str) -> dict[str, str]:
    buckets = rate(f"{histogram}_bucket", MODEL, "le, model")
    return {f"{{{{model}}}} p{share}": f"histogram_quantile(0.{share}, {buckets})" for share in (50, 95, 99)}


def panel(
    title: str,
    unit: str,
    help_text: str,
    queries: dict[str, str],
    stacked: bool = False,
    lines: dict[str, str] | None = None,
    width: int = 12,
) -> timeseries.Panel:
    """`queries` are by legend. `lines` are drawn dashed, over the stack."""
    mode = options.StackingMode.NORMAL if stacked else options.StackingMode.NONE
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.LIST)
        .placement(options.LegendPlacement.BOTTOM)
    )
    built = (
        timeseries.Panel()
        .title(title)
        .description(help_text)
        .unit(unit)
        .min(0)
        .datasource(SOURCE)
        .span(width)
        .height(8)
        .stacking(common.StackingConfig().mode(mode))
        .fill_opacity(60 if stacked else 8)
        .legend(legend)
        .show_points(options.VisibilityMode.NEVER)
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
        )
    )
    for index, (name, expression) in enumerate((queries | (lines or {})).items()):
        reference = chr(ord("A") + index)
        built.with_target(prometheus.Dataquery().expr(expression).legend_format(name).ref_id(reference))
        if index >= len(queries):
            style = {
                "custom.stacking": {"mode": "none"},
                "custom.fillOpacity": 0,
                "custom.lineWidth": 2,
                "custom.lineStyle": {"fill": "dash", "dash": [10, 6]},
            }
            built.override_by_query(
                reference, [model.DynamicConfigValue(key, value) for key, value in style.items()]
            )
    return built


def variable(name: str, series: str, several: bool = True) -> dashboard.QueryVariable:
    built = (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        built.multi(True).include_all(True).all_value(".*").current(
            model.VariableOption(text="All", value="$__all")
        )
    return built


def board(
    name: str, variables: list[dashboard.QueryVariable], rows: dict[str, list[timeseries.Panel]]
) -> model.Dashboard:
    built = (
        dashboard.Dashboard(f"Ballast: {name}")
        .uid(f"ballast-{name}")
        .tags(["ballast"])
        .refresh("10s")
        .time("now-30m", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("Ballast")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["ballast"])
            .keep_time(True)
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("instance", "ballast_memory_budget_bytes"))
    )
    for each in variables:
        built.with_variable(each)
    for title, panels in rows.items():
        built.with_row(dashboard.Row(title))
        for one in panels:
            built.with_panel(one)
    return built.build()


def memory() -> model.Dashboard:
    hits, misses = (rate(f"ballast_cache_{kind}_total", INSTANCE, "cache") for kind in ("hits", "misses"))
    found, missed = (rate(f"ballast_expert_{kind}_total", MODEL, "model") for kind in ("hits", "misses"))
    held = f"{total('ballast_gpu_context_bytes', DEVICE)} + {total('ballast_gpu_reserved_bytes', DEVICE)}"
    on_host = f"and on () {total('ballast_memory_budget_bytes', f'{DEVICE}, device="cpu"')}"
    resident = total("process_resident_memory_bytes", INSTANCE)
    limit, budget = (f"ballast_memory_{kind}_bytes{{{DEVICE}}}" for kind in ("limit", "budget"))
    variables = [
        variable("device", f"ballast_memory_budget_bytes{{{INSTANCE}}}", several=False),
        variable("model", f"ballast_model_resident_bytes{{{INSTANCE}}}"),
    ]
    return board(
        "memory",
        variables,
        {
            "Budget": [
                panel(
                    "Use by purpose",
                    "bytes",
                    "Who holds the device's budget, beside what the kernel or the GPU's driver counts; "
                    "weights fill whatever the rest leaves, so a full budget is normal.",
                    {"{{purpose}}": f"{total('ballast_memory_used_bytes', DEVICE, 'purpose')} > 0"},
                    stacked=True,
                    width=24,
                    lines={
                        "budget": total("ballast_memory_budget_bytes", DEVICE),
                        "budget in force": total("ballast_memory_limit_bytes", DEVICE),
                        "resident size": f"({held}) or ({resident} {on_host})",
                    },
                ),
                panel(
                    "Allocated and freed",
                    "Bps",
                    "Bytes charged and released each second; while they match, use is level.",
                    {
                        "allocated": rate("ballast_memory_allocated_bytes_total", DEVICE),
                        "freed": rate("ballast_memory_freed_bytes_total", DEVICE),
                    },
                ),
                panel(
                    "Pressure",
                    "percentunit",
                    "How full the machine, cgroup or GPU is, and how much of its budget the daemon has "
                    "given up to other processes.",
                    {
                        "{{instance}} full": f"ballast_memory_pressure_ratio{{{DEVICE}}}",
                        "{{instance}} given up": f"1 - {limit} / {budget}",
                    },
                ),
            ],
            "Weights": [
                panel(
                    "Residency by model",
                    "bytes",
                    "Each model's weights on the device; the rest stream for every step.",
                    {"{{model}}": total("ballast_model_resident_bytes", BOTH, "model")},
                    stacked=True,
                ),
                panel(
                    "Paging",
                    "Bps",
                    "Weights entering and leaving the device; a steady rate means that a model does not fit.",
                    {
                        "{{model}} in": rate("ballast_paged_in_bytes_total", BOTH, "model"),
                        "{{model}} out": rate("ballast_evicted_bytes_total", BOTH, "model"),
                    },
                ),
            ],
            "Experts": [
                panel(
                    "Expert hit ratio",
                    "percentunit",
                    "The share of the experts that a mixture's steps needed which were resident; "
                    "a larger budget raises it.",
                    {"{{model}}": f"{found} / ({found} + {missed})"},
                ),
                panel(
                    "Expert misses",
                    "ops",
                    "Experts that had to be read; their bytes are part of Paging.",
                    {"{{model}}": missed},
                ),
            ],
            "Caches": [
                panel(
                    "Cache size",
                    "bytes",
                    "What cached prefixes, results and conversations hold, on every device.",
                    {"{{cache}}": total("ballast_cache_bytes", INSTANCE, "cache")},
                    stacked=True,
                    width=8,
                ),
                panel(
                    "Cache hit ratio",
                    "percentunit",
                    "The share of lookups that found something.",
                    {"{{cache}}": f"{hits} / ({hits} + {misses})"},
                    width=8,
                ),
                panel(
                    "Cache evictions",
                    "ops",
                    "Entries leaving memory; many of them with few hits mean that the cache is too small.",
                    {"{{cache}}": rate("ballast_cache_evictions_total", INSTANCE, "cache")},
                    width=8,
                ),
            ],
            "Garbage collection": [
                panel(
                    "GC runs",
                    "ops",
                    "Trims of the device's allocators, by their cause.",
                    {"{{reason}}": rate("ballast_gc_runs_total", DEVICE, "reason")},
                ),
                panel(
                    "Released by GC",
                    "Bps",
                    "What those trims gave back to the kernel or the driver.",
                    {"{{reason}}": rate("ballast_gc_released_bytes_total", DEVICE, "reason")},
                ),
            ],
            "GPUs": [
                panel(
                    "GPU memory",
                    "bytes",
                    "The context and the allocator's reserve together are what the driver counts, and "
                    "allocated is the part of the reserve in use.",
                    {
                        f"{{{{device}}}} {kind}": total(f"ballast_gpu_{kind}_bytes", INSTANCE, "device")
                        for kind in ("context", "reserved", "allocated")
                    },
                ),
                panel(
                    "GPU out-of-memory errors",
                    "ops",
                    "Times that the driver refused memory within the budget, most often because another "
                    "process had just taken it.",
                    {"{{device}}": rate("ballast_gpu_out_of_memory_total", INSTANCE, "device")},
                ),
            ],
        },
    )


def serving() -> model.Dashboard:
    batched, steps = (rate(f"ballast_{kind}_total", INSTANCE) for kind in ("step_requests", "steps"))
    return board(
        "serving",
        [variable("model", f"ballast_running_requests{{{INSTANCE}}}")],
        {
            "Requests": [
                panel(
                    "Requests",
                    "reqps",
                    "Inference requests that have ended, by model.",
                    {"{{model}}": rate("ballast_requests_total", MODEL, "model")},
                    stacked=True,
                ),
                panel(
                    "Errors",
                    "reqps",
                    "Requests that failed; RESOURCE_EXHAUSTED can never fit, and UNAVAILABLE met a full "
                    "queue.",
                    {"{{code}}": rate("ballast_requests_total", f'{MODEL}, code!="OK"', "code")},
                    stacked=True,
                ),
                panel(
                    "Latency",
                    "s",
                    "From a request's arrival to its end, the queue included.",
                    quantiles("ballast_request_duration_seconds"),
                ),
                panel(
                    "Time to first token",
                    "s",
                    "From a request's arrival to its first token: the queue, opening the model and the "
                    "prompt.",
                    quantiles("ballast_time_to_first_token_seconds"),
                ),
            ],
            "Throughput": [
                panel(
                    "Tokens",
                    "suffix: tokens/s",
                    "Tokens generated, by model.",
                    {"{{model}}": rate("ballast_generated_tokens_total", MODEL, "model")},
                    stacked=True,
                ),
                panel(
                    "Prompt tokens",
                    "suffix: tokens/s",
                    "Tokens of prompts and other inputs that are being read; cached ones are left out.",
                    {"{{model}}": rate("ballast_prompt_tokens_total", MODEL, "model")},
                    stacked=True,
                ),
                panel(
                    "Drafts",
                    "suffix: tokens/s",
                    "Tokens that were guessed ahead, and those that were right. Each of those saved a step.",
                    {
                        "{{model}} guessed": rate("ballast_draft_tokens_total", MODEL, "model"),
                        "{{model}} right": rate("ballast_draft_accepted_total", MODEL, "model"),
                    },
                ),
                panel(
                    "Running",
                    "short",
                    "Requests that have started and not ended, tuning included.",
                    {"{{model}}": total("ballast_running_requests", MODEL, "model")},
                    stacked=True,
                ),
                panel(
                    "Queue",
                    "short",
                    "Requests that have not started.",
                    {"{{model}}": total("ballast_queued_requests", MODEL, "model")},
                    stacked=True,
                ),
                panel(
                    "Batch size",
                    "short",
                    "The requests that share each pass over a model's weights.",
                    {"requests in a step": f"{batched} / {steps}"},
                ),
                panel(
                    "Preemptions",
                    "ops",
                    "Running sequences whose state was spilled or dropped to make room for an older one.",
                    {"preemptions": rate("ballast_preemptions_total", INSTANCE)},
                ),
            ],
            "Tuning": [
                panel(
                    "Tuning steps left",
                    "short",
                    "The steps that tuning has yet to take, by the model that is being tuned.",
                    {"{{model}}": total("ballast_tuning_steps_left", MODEL, "model")},
                    width=24,
                ),
            ],
        },
    )


def render() -> dict[str, str]:
    """Each file's text, by its name."""
    boards = {"memory.json": memory(), "serving.json": serving()}
    return {
        name: json.dumps(each, cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        for name, each in boards.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in render().items():
        (FOLDER / file).write_text(text)
