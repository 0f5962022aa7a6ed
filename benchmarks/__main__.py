"""The command line. Each command imports only what it needs, so that ``--help`` is quick."""

import argparse
import importlib
import sys
from pathlib import Path

import psutil

RESULTS = Path(__file__).parent / "results"
SPEED_GROUPS = ["pssvf", "td", "reinforce", "growth", "calls", "workers"]
STUDIES = ["baselines", "lqr", "zero-shot", "unseen", "offline"]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="train a suite; the same command resumes it")
    run.add_argument("suite", help="a name from benchmarks/suites, such as quick, or a suite file")
    run.add_argument("--algorithms", nargs="+", metavar="NAME", help="names from benchmarks/algorithms.yml")
    run.add_argument("--envs", nargs="+", metavar="ID", help="any Gymnasium ids; module:Id imports the module first")
    run.add_argument("--steps", help="one budget for all, such as 50k")
    run.add_argument("--seeds", help="how many")
    run.add_argument("--first-seed", type=int, default=0)
    run.add_argument("--name", help="report under this name, and not the suite's")
    run.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    report = commands.add_parser("report", help="turn raw results into tables and figures")
    report.add_argument("suites", nargs="*", help="by default, all that have results")
    speed = commands.add_parser("speed", help="time whole calls beside the peers; needs a quiet machine")
    speed.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(SPEED_GROUPS)}; by default, all")
    speed.add_argument("--scale", type=float, default=1.0, help="multiplies every step count")
    study = commands.add_parser("study", help="one of the experiments behind the docs' figures and tables")
    study.add_argument("study", choices=STUDIES)
    study.add_argument("--scale", type=float, default=1.0, help="multiplies every step count")
    study.add_argument("--seeds", default="5", help="how many")
    for command in run, study:
        command.add_argument("--jobs", default=psutil.cpu_count(logical=False), help="local processes; one per core")
    for command in run, report, speed, study:
        command.add_argument("--out", type=Path, default=RESULTS, help="the results folder")
    return parser


def run(args: argparse.Namespace) -> int:
    from benchmarks import results, runner, suite

    steps, seeds = (suite.count(name, value) if (value := getattr(args, name)) else None for name in ("steps", "seeds"))
    experiments = suite.expand(suite.read_suite(args.suite), args.algorithms, args.envs, steps, seeds, args.first_seed)
    with runner.make_executor(suite.count("jobs", args.jobs), args.scheduler) as executor:
        results.save_index(args.out, args.name or Path(args.suite).stem, experiments)
        n_failed = runner.run_experiments(experiments, args.out, executor)
    print(
        f"{n_failed} runs failed; the same command tries them again"
        if n_failed
        else "Next: python -m benchmarks report"
    )
    return int(n_failed > 0)


def report(args: argparse.Namespace) -> int:
    from benchmarks.report import write_report

    suites = args.suites or sorted(index.parent.name for index in args.out.glob("*/index.json"))
    if not suites:
        raise ValueError(f"No results in {args.out}: run a suite first")
    for suite in suites:
        print(f"Wrote {write_report(args.out, suite)}")
    return 0


def speed(args: argparse.Namespace) -> int:
    from benchmarks.speed import write_speed
    from sb3_pbvf.checks import check_keys

    check_keys("speed", args.groups, SPEED_GROUPS)
    for group in args.groups or SPEED_GROUPS:
        write_speed(group, args.scale, args.out / "speed")
    return 0


def study(args: argparse.Namespace) -> int:
    from benchmarks.runner import make_executor
    from benchmarks.suite import count
    from benchmarks.tables import write_page

    module = importlib.import_module(f"benchmarks.studies.{args.study.replace('-', '_')}")
    seeds, folder = range(count("seeds", args.seeds)), args.out / "studies"
    with make_executor(count("jobs", args.jobs)) as executor:
        body = module.main(executor, seeds, args.scale, folder)
    flags = f" --seeds {len(seeds)}" * (len(seeds) != 5) + f" --scale {args.scale}" * (args.scale != 1)
    write_page(folder / f"{args.study}.md", f"python -m benchmarks study {args.study}{flags}", body)
    return 0


def main(argv: list[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        return {"run": run, "report": report, "speed": speed, "study": study}[args.command](args)
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. Finished runs are saved, and the same command resumes.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
