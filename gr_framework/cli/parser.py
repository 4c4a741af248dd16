"""Flags. Values stay text here; the typed options validate them."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from gr_framework.errors import ScholarError, unknown

TRAIN_FLAGS = {
    "preset": ("NAME", "a recipe from `scholar list` (default: chosen to suit the data)"),
    "config": ("FILE", "a YAML file of settings; it overrides the preset, and flags override it"),
    "data": (
        "NAME|PATH",
        "a built-in set (default: digits), a folder, or an .npz, .zip or .csv file; several are one task each",
    ),
    "classes": ("top|leaf", "which folders of a nested tree are the classes"),
    "scenario": ("KIND", "class (default), domain or task"),
    "stream": ("KIND", "split (default), blurry, permuted or rotated"),
    "blur": ("SHARE", "how much of each class a blurry stream moves to other tasks (default: 0.1)"),
    "degrees": ("D", "what the angles of a rotated stream span (default: 180)"),
    "tasks": ("N|N,N,..", "a number of tasks, or the number of classes in each"),
    "shots": ("K", "train on only K rows per class after the first task"),
    "generator": ("NAME", "a name from `scholar list`, module:Class, or none to fine-tune"),
    "solver": ("NAME", "a name from `scholar list`, or module:Class"),
    "addons": ("A,B", "solver add-ons, such as ewc,lwf"),
    "encoder": ("NAMES", "work on a frozen encoder's features: timm, patches, trained or none; several are joined"),
    "seed": ("N", "seeds the learning, and never the order of classes"),
    "order-seed": ("N", "shuffles the order of classes"),
    "from": ("RUN", "go on from an earlier run, which is not modified"),
    "after-task": ("N", "take the earlier run as it was after this task, even if it is unfinished"),
    "epsilon": ("E", "make the model differentially private for each training row; smaller is more private"),
    "delta": ("D", "the guarantee's delta (default: 1e-5)"),
    "bounds": ("LOW,HIGH", "with --epsilon: the range of the inputs' values, unless they are ordinary pictures"),
    "out": ("FOLDER", "where to write; the same command resumes there"),
    "device": ("NAME", "auto (default), cpu or cuda:N"),
    "snapshot-seconds": ("S", "how often to save within a long task (default: 60)"),
    "eval-every": ("STEPS", "score the solver this often within each task, for the stability gap"),
    "score-every": ("TASKS", "score all earlier tasks this often (default: 1; beyond 100 tasks, 20 times in all)"),
}
TRAIN_SWITCHES = {
    "joint": "train on all real data so far, the upper bound: short for --generator none --addons joint",
    "validation": "score on the validation split, or a fifth of the training rows, and not on the test set",
    "new-rows": "with --from a private run: promise that it has learned none of these rows",
    "cache": "keep encoded features on disk (default: only for built-in data)",
    "show-samples": "put generated images in the run folder and the report (default: only for built-in data)",
    "show-real": "put real images there too (default: only for built-in data)",
}
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}  # as --data A B, or --data A --data B
OPTIONS_HELP = "Set any component's option as --SECTION.OPTION=VALUE; `scholar list SECTION` shows them."


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def add(self, *names: str, **settings: Any) -> None:
        self.flags += names
        self.add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise ScholarError(f"{message} (see `{self.prog} --help`)")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The name of a function in `commands`, and its arguments."""
    parser = Parser(prog="scholar", description="Continual learning by generative replay.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands: dict[str, Parser] = {}

    def command(name: str, summary: str, run: bool = True, epilog: str | None = None) -> Parser:
        commands[name] = sub = subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)
        if run:
            sub.add("run", type=_path, metavar="RUN", help="a run folder")
        if name not in ("list", "report", "info"):
            sub.add("--trust-code", action="store_true", help="let a saved run import the plug-in code that it names")
        if run and name not in ("report", "info", "export"):
            sub.add("--device", metavar="NAME", help=TRAIN_FLAGS["device"][1])
        if run and name not in ("report", "quality", "merge"):
            sub.add("--after-task", type=_positive, metavar="N", help="the run as it was after this task")
        return sub

    for name, summary in (("train", "learn a stream of tasks"), ("study", "compare many runs, with baselines")):
        sub = command(name, summary, run=False, epilog=OPTIONS_HELP)
        for flag, (metavar, text) in TRAIN_FLAGS.items():
            sub.add(f"--{flag}", metavar=metavar, help=text, **SEVERAL if flag == "data" else {})
        for flag, text in TRAIN_SWITCHES.items():
            sub.add(f"--{flag}", nargs="?", const="true", metavar="BOOL", help=text)
    sub.add("--generators", metavar="A,B", help="the generators to compare")
    sub.add("--seeds", metavar="N,N", help="the seeds to average over")
    sub.add("--order-seeds", metavar="N,N", help="class orders to average over, paired with the seeds")
    sub.add("--grid", action="append", metavar="KEY=A,B", help="vary any setting; join a list's items with +")
    sub.add("--no-baselines", dest="baselines", action="store_false", help="leave out the three baselines")
    sub.add("--quality", choices=["none", "judge", "full"], help="replay quality: judge (default), or full with LPIPS")
    sub.add("--jobs", type=_positive, metavar="N", help="runs at once (default: one per GPU, or per core)")
    sub.add("--slurm", nargs="*", metavar="KEY=VALUE", help="submit to Slurm, with these submitit parameters")

    sub = command("predict", "label images or the rows of an .npz file")
    sub.add("inputs", nargs="+", type=_path, metavar="FILE|FOLDER")
    sub.add("--csv", type=_path, metavar="FILE", help="write path,label,probability here")
    sub.add("--task", type=_positive, metavar="N", help="the task, for a task-IL run")
    sub.add("--unknown", action="store_true", help="add a novelty column; a row unlike any class gets no label")
    sub.add(
        "--false-alarms", type=_share, metavar="SHARE", help="--unknown, at this share of known rows (default: 0.05)"
    )
    sub = command("evaluate", "score each class on real data, and compare with the parent run")
    sub.add(
        "--data", required=True, metavar="NAME|PATH", help="its test set, or all of it, less the rows that were learned"
    )
    sub.add("--classes", choices=["top", "leaf"], help=TRAIN_FLAGS["classes"][1])
    sub.add("--parent", type=_path, metavar="RUN", help="the run to compare with, if it has moved")
    sub = command("sample", "draw from a run's generator")
    sub.add("--n", "-n", type=_positive, help="samples per class (default: 8)")
    sub.add("--label", help="only this class")
    sub.add("--seed", type=int, metavar="N")
    sub.add("--out", type=_path, metavar="FILE", help="a .png or .npz file (default: in the run folder)")
    sub = command("quality", "score a run's replay, and audit what it leaks, per class")
    sub.add("--data", metavar="PATH", help="the run's data, if it has moved", **SEVERAL)
    sub.add(
        "--unseen", metavar="PATH", help="rows that the run has not learned, for the audit (default: its test rows)"
    )
    sub.add("--no-lpips", dest="lpips", action="store_false", help="skip the scores that need VGG16's weights")
    sub.add("--no-causes", dest="causes", action="store_false", help="skip the retraining that says why it forgot")
    sub = command("distill", "compress a run into a smaller solver, from generated samples alone", epilog=OPTIONS_HELP)
    sub.add("--out", required=True, type=_path, metavar="RUN2")
    sub.add("--solver", metavar="NAME", help="the student's backbone (default: the teacher's, five times smaller)")
    sub = command("forget", "write a run that holds nothing of some classes, without any data")
    sub.add("--classes", required=True, action="append", metavar="A,B", help="the classes to forget")
    sub.add("--out", required=True, type=_path, metavar="RUN2")
    sub = command("rename", "write a run in which a class has another name, or is pooled with another")
    sub.add("old", metavar="OLD")
    sub.add("new", metavar="NEW")
    sub.add("--out", required=True, type=_path, metavar="RUN2")
    sub = command("merge", "write a run that knows what two runs learned, without any data")
    sub.add("other", type=_path, metavar="RUN2", help="a run with the same encoder, components and scenario")
    sub.add("--new-rows", action="store_true", help="for private runs: promise that no row is in both")
    sub.add("--out", required=True, type=_path, metavar="RUN3")
    sub = command("export", "write an ONNX model with its preprocessing and class names")
    sub.add("--out", type=_path, metavar="FILE", help="default: model.onnx in the run folder")
    sub.add("--task", type=_positive, metavar="N", help="the task, for a task-IL run")
    command("report", "write the report of a run or a study again")
    command("info", "say what a run stores, and where data are cached", run=False).add(
        "run", nargs="?", type=_path, default=None, metavar="RUN"
    )
    command("list", "list presets and components, or one component's options", run=False).add(
        "name", nargs="?", default=None, metavar="SECTION"
    )

    argv = list(argv or ["--help"])
    if not argv[0].startswith("-") and argv[0] not in commands:
        raise unknown("command", argv[0], commands)
    for position, word in enumerate(argv):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and "." not in flag:  # W&B sweeps send --order_seed=1
            argv[position] = flag.replace("_", "-") + equals + value
    if argv[0] == "evaluate" and sum(word.partition("=")[0] == "--data" for word in argv) > 1:
        raise ScholarError("evaluate takes one --data; run it once for each")
    if argv[0] in ("train", "study", "distill"):
        for flag in {word.partition("=")[0] for word in argv if word.startswith("--")}:
            if "." in flag:
                commands[argv[0]].add_argument(flag, dest=flag[2:], help=argparse.SUPPRESS)
    known, extra = parser.parse_known_args(argv)
    if extra and extra[0].startswith("--"):
        raise unknown("flag", extra[0].partition("=")[0], (f for f in commands[known.command].flags if f[0] == "-"))
    if extra:
        raise ScholarError(f"unexpected argument '{extra[0]}'; write lists with commas and no spaces")
    arguments = vars(known)
    return arguments.pop("command").replace("list", "list_names"), arguments


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not '{text}'")
    return int(text)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, such as 0.05 or 5%, not '{text}'")
