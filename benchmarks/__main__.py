"""The command line. Each command imports only what it needs, so that ``--help`` is quick."""

import argparse
import importlib
import sys
from pathlib import Path

import psutil

RESULTS = Path(__file__).parent / "results"
SPEED_GROUPS = ["pssvf", "td", "reinforce", "growth", "calls", "workers", "simulators"]
STUDIES = ["baselines", "lqr", "zero-shot", "unseen", "calibration", "offline", "controller", "fine-tune", "logs"]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="tune a suite's grids, and train it; the same command resumes it")
    tune = commands.add_parser("tune", help="only run the grids, on the tuning seeds")
    plan = commands.add_parser("plan", help="train nothing: bring a suite's index up to date, and say what is left")
    for command in run, tune, plan:
        command.add_argument("suite", help="a name from benchmarks/suites, such as quick, or a suite file")
        command.add_argument("--algorithms", nargs="+", metavar="NAME", help="names, a peer such as ARS, peers or ours")
        command.add_argument("--algorithms-file", type=Path, metavar="FILE", help="your own algorithms and variants")
        which = command.add_mutually_exclusive_group()
        which.add_argument("--envs", nargs="+", metavar="ID", help="tasks or Gymnasium ids; module:Id imports first")
        which.add_argument("--part", choices=["tuning", "held-out"], help="only the suite's tasks of this part")
        command.add_argument("--steps", help="one budget for all, such as 50k")
        command.add_argument("--seeds", help="how many")
        command.add_argument("--first-seed", type=int, default=0)
        command.add_argument("--name", help="report under this name, and not the suite's")
        command.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    report = commands.add_parser("report", help="turn raw results into tables and figures")
    report.add_argument("suites", nargs="*", help="by default, the one last run; if none was, all that have results")
    prune = commands.add_parser("prune", help="delete the runs that no suite's index names")
    speed = commands.add_parser("speed", help="time whole calls beside the peers; needs a quiet machine")
    speed.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(SPEED_GROUPS)}; by default, all")
    speed.add_argument("--scale", type=float, default=1.0, help="multiplies every step count")
    study = commands.add_parser("study", help="one of the experiments behind the docs' figures and tables")
    study.add_argument("study", choices=STUDIES)
    study.add_argument("--scale", type=float, default=1.0, help="multiplies every step count")
    study.add_argument("--seeds", default="5", help="how many")
    for command in run, tune, plan, study:
        command.add_argument("--jobs", default=psutil.cpu_count(logical=False), help="local processes; one per core")
    for command in run, tune, plan, report, prune, speed, study:
        command.add_argument("--out", type=Path, default=RESULTS, help="the results folder")
    return parser


def run(args: argparse.Namespace) -> int:
    from benchmarks import index, runner, suite
    from benchmarks.catalogue import CATALOGUE, read_catalogue

    steps, seeds = (
        None if vars(args)[key] is None else suite.count(key, vars(args)[key]) for key in ("steps", "seeds")
    )
    name, read = args.name or Path(args.suite).stem, suite.read_suite(args.suite)
    if name != Path(name).name or name in ("..", "runs", "speed", "studies"):
        raise ValueError(f"{name!r} cannot name a suite's folder in {args.out}: choose another with --name")
    catalogue = read_catalogue(args.algorithms_file, CATALOGUE) if args.algorithms_file else CATALOGUE
    envs = suite.env_names(read, args.part) if args.part else args.envs
    experiments = suite.expand(read, args.algorithms, envs, steps, seeds, args.first_seed, catalogue)
    is_part = not (args.name or steps or args.first_seed) and set(envs or []) <= set(suite.env_names(read))
    whole = suite.expand(read, catalogue=catalogue) if is_part and (args.algorithms or envs) else []
    n_failed = 0
    with runner.make_executor(suite.count("jobs", args.jobs), args.scheduler) as executor:
        runner.probe_tasks(experiments, executor)
        index.save_index(args.out, name, read, experiments, whole)
        if args.command == "plan":
            print(runner.what_is_left(experiments, args.out))
            return 0
        if jobs := runner.tuning_jobs(experiments):
            n_failed += runner.run_jobs(jobs, args.out, executor, "tuning runs")
            index.save_index(args.out, name, read, experiments, whole)
        if args.command == "run":
            n_failed += runner.run_jobs(runner.reported_jobs(experiments, args.out), args.out, executor)
    report_command = "python -m benchmarks report" + f" --out {args.out}" * (args.out != RESULTS)
    print(f"{n_failed} runs failed; the same command tries them again" if n_failed else f"Next: {report_command}")
    return int(n_failed > 0)


def report(args: argparse.Namespace) -> int:
    from benchmarks.index import last_run, suite_names
    from benchmarks.report import write_report

    suites = args.suites or last_run(args.out) or suite_names(args.out)
    if not suites:
        raise ValueError(f"No results in {args.out}: run a suite first")
    for suite in suites:
        print(f"Wrote {write_report(args.out, suite)}")
    return 0


def prune(args: argparse.Namespace) -> int:
    from benchmarks.index import suite_names, unused_runs

    if not suite_names(args.out):
        raise ValueError(f"No suite has an index in {args.out}, so every run there would be deleted")
    unused = unused_runs(args.out)
    for path in unused:
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
    print(f"Deleted {len(unused)} runs")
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
    commands = {"run": run, "tune": run, "plan": run, "report": report, "prune": prune, "speed": speed, "study": study}
    try:
        return commands[args.command](args)
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. Finished runs are saved, and the same command resumes.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
