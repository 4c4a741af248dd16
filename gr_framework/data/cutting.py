"""Cutting data into tasks: by class, by what the data say, or into copies with moved pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gr_framework.console import some
from gr_framework.data.holdout import Source, Subset, positions_by_value, shuffled
from gr_framework.data.labels import Label, natural
from gr_framework.data.stream import Stream, StreamOptions, Task
from gr_framework.errors import ScholarError

MAX_TASKS = 1000
T = TypeVar("T")


def given_tasks(sources: Sequence[Source]) -> int:
    """How many tasks the data lay out themselves: one for each source, or for each value of a task column."""
    parts = [source.train for source in sources]
    if len(parts) == 1 and parts[0].split.tasks is None:
        return 0
    return sum(1 if part.split.tasks is None else len(np.unique(part.split.tasks[part.rows])) for part in parts)


def make_stream(sources: Sequence[Source], options: StreamOptions) -> Stream:
    """`options.tasks` is a count, or the number of classes in each task."""
    if count := given_tasks(sources):
        if options.tasks != (count,) or options.stream != "split":
            raise ScholarError(f"these data lay out their own {count} tasks; leave out --tasks and --stream")
        tasks = _in_order([task for source in sources for task in _as_given(source)], options.order_seed)
    elif options.moves_pixels:
        tasks = _repeated(sources[0], options)
    else:
        tasks = _by_class(sources[0], options)
    if options.scenario == "task":  # a task's head knows only its own classes
        tasks = [replace(task, test=task.test.among(task.classes)) for task in tasks]
    if options.stream == "blurry":
        tasks = _blurred(tasks, options)
    if options.shots and len(tasks) == 1:
        raise ScholarError("--shots limits the tasks after the first, and there are none; set --tasks")
    if options.shots:
        tasks[1:] = [_few_shot(task, options) for task in tasks[1:]]
    return Stream(options, sources, tasks)


def _task(source: Source, classes: Sequence[Label], train: Subset, test: Subset) -> Task:
    return Task(classes, train, test, {}, source.scored_on == "held-out")


def _as_given(source: Source) -> Iterator[Task]:
    train, test = source.train, source.test
    if train.split.tasks is None:
        yield _task(source, source.classes, train, test)
        return
    training = positions_by_value(train.split.tasks[train.rows].astype(str))
    classes = {name: sorted(set(train[rows].y.tolist()), key=natural) for name, rows in training.items()}
    if test.split.tasks is not None:
        testing = {
            name: test[rows] for name, rows in positions_by_value(test.split.tasks[test.rows].astype(str)).items()
        }
    elif sum(map(len, classes.values())) == len(set(train.y.tolist())):  # then a row's class tells its task
        testing = {name: test.among(members) for name, members in classes.items()}
    else:
        raise ScholarError(f"the tasks of {source.name} share classes, so its test rows need tasks too (task_test)")
    if strangers := sorted(testing.keys() - training.keys()):
        raise ScholarError(f"{source.name} has tasks with rows to score and none to learn: {some(strangers)}")
    for name in sorted(training, key=natural):
        yield _task(source, classes[name], train[training[name]], testing.get(name, test[:0]))


def _repeated(source: Source, options: StreamOptions) -> list[Task]:
    if len(options.tasks) > 1 or options.tasks[0] > MAX_TASKS:
        raise ScholarError(
            f"a {options.stream} stream has every class in every task; give --tasks a count up to {MAX_TASKS}"
        )
    task = _task(source, _in_order(source.classes, options.order_seed), source.train, source.test)
    if options.scenario != "class":
        return [task] * options.tasks[0]
    numbers = range(1, options.tasks[0] + 1)
    return [replace(task, renamed={label: f"{label} (task {n})" for label in task.classes}) for n in numbers]


def _by_class(source: Source, options: StreamOptions) -> list[Task]:
    classes, sizes = _in_order(source.classes, options.order_seed), list(options.tasks)
    if sum(sizes) > len(classes):
        raise ScholarError(f"--tasks {some(sizes, 20)} needs {sum(sizes)} classes, but the data has {len(classes)}")
    if len(sizes) == 1:
        sizes = [len(part) for part in np.array_split(range(len(classes)), sizes[0])]
    groups = [classes[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    tasks = [_task(source, group, source.train.among(group), source.test.among(group)) for group in groups]
    # Test rows of classes that were known before this run are scored from the first task on.
    tasks[0] = replace(tasks[0], test=tasks[0].test | source.test[~np.isin(source.test.y, classes)])
    if options.scenario != "domain" or len(tasks) == 1:
        return tasks
    if len(set(sizes)) > 1 or sizes[0] < 2:
        raise ScholarError(f"domain-IL needs the same number of classes, at least 2, in each task, not {some(sizes)}")
    outputs = ["/".join(map(str, members)) for members in zip(*groups, strict=True)]
    return [replace(task, renamed=dict(zip(task.classes, outputs, strict=True))) for task in tasks]


def _blurred(tasks: Sequence[Task], options: StreamOptions) -> list[Task]:
    """A share of each class's training rows is dealt out to the other tasks. Its test rows stay with its own."""
    if options.scenario != "class" or len(tasks) == 1 or options.shots:
        raise ScholarError("a blurry stream needs --scenario class, at least two --tasks, and no --shots")
    rows: list[list[np.ndarray]] = [[] for _ in tasks]
    for home, task in enumerate(tasks):
        for label, members in task.train.by_class().items():
            order = task.train.rows[shuffled(members, label, ("blur", options.order_seed))]
            leaving, staying = np.split(order, [int(options.blur * len(order))])
            rows[home].append(staying)
            for distance, share in enumerate(np.array_split(leaving, len(tasks) - 1), 1):
                rows[(home + distance) % len(tasks)].append(share)
    return [
        replace(task, train=Subset(task.train.split, np.sort(np.concatenate(own))))
        for task, own in zip(tasks, rows, strict=True)
    ]


def _few_shot(task: Task, options: StreamOptions) -> Task:
    purpose = ("shots", options.order_seed)
    shots = [shuffled(members, label, purpose)[: options.shots] for label, members in task.train.by_class().items()]
    return replace(task, train=task.train[np.sort(np.concatenate(shots))])


def _in_order(items: Sequence[T], seed: int | None) -> list[T]:
    if seed is None:
        return list(items)
    # The generator that the CIFAR-100 literature uses, for its seed 1993.
    return [items[index] for index in np.random.RandomState(seed).permutation(len(items))]
