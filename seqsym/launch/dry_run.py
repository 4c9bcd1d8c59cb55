"""`bench --dry-run`: the runs, what is done, what is missing, and the cost."""

from collections.abc import Iterator

from seqsym.bench.checkpoint import CHECKPOINT
from seqsym.bench.cost import training_flops
from seqsym.bench.plan import Work, plan
from seqsym.bench.request import Request
from seqsym.sources.download import without_downloads


def dry_run(request: Request) -> Iterator[str]:
    with without_downloads():
        planned = plan(request)
    rows = []
    for run in planned.runs:
        config = run.config
        work = Work(
            run.method, config.dataset, config.seed, config.task, config.options, config.training
        )
        begun = (run.folder / CHECKPOINT).exists()
        reasons = run.departures()
        verdict = f"not standard ({'; '.join(reasons)})" if reasons else "standard"
        rows.append(
            (
                "done" if run.finished else "begun" if begun else "to do",
                work,
                f"{verdict}  {run.folder}",
            )
        )
    lines = [*rows, *(("no source", work, "") for work in planned.blocked)]

    titles = [f"{work.method.name} on {work.dataset}, seed {work.seed}" for _, work, _ in lines]
    for title, (state, work, folder) in zip(titles, lines, strict=True):
        steps, flops = work.training.steps, _amount(training_flops(work))
        cost = f"{steps:>7,} steps  {steps * work.training.batch_size:>9,} sequences  {flops:>12}"
        yield f"{state:<9}  {title:<{max(map(len, titles))}}  {cost}  {folder}".rstrip()

    left = [work for state, work, _ in lines if state != "done"]
    costs = [training_flops(work) for work in left]
    total = ("over " if None in costs else "") + _amount(sum(filter(None, costs)))
    steps = sum(work.training.steps for work in left)
    yield f"\n{len(lines) - len(left)} of {len(lines)} done. Left: {steps:,} steps, {total}."
    if planned.missing:
        yield (
            f"Sources are missing for {', '.join(planned.missing)}. A real run downloads them; "
            "`seqsym list` names them, and `seqsym fetch` gets them now."
        )


def _amount(flops: int | None) -> str:
    if flops is None:
        return "cost unknown"
    return f"{flops / 1e15:,.1f} PFLOP" if flops >= 1e15 else f"{flops / 1e12:,.1f} TFLOP"
