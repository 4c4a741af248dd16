"""Epochs, thousands of small updates, and dropping classes."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ADDONS, GENERATORS, accuracy_on, digits, make, results, taught, tiny_scholar

from generators.gan import GAN
from generators.vae import VAE
from gr_framework import Addon, Scholar, ScholarError, Syllabus


class Tally(Addon):
    def begin_task(self, lesson):
        self.seen, self.sizes = Counter(), set()

    def loss(self, step):
        real = ~step.batch.generated & ~step.batch.old
        self.seen.update(row.numpy().tobytes() for row in step.batch.x[real])
        self.sizes.add(len(step.batch.x))
        assert step.batch.weights.sum().item() == pytest.approx(1)
        return {}


@given(st.integers(2, 45), st.integers(3, 12), st.integers(1, 2), st.sampled_from([None, "mixture"]))
def test_each_real_row_is_seen_once_an_epoch(rows, batch_size, epochs, generator):
    scholar = tiny_scholar(generator, [Tally()], make("solver", "cnn", epochs=epochs, batch_size=batch_size))
    for label in 0, 1:
        scholar.learn(*digits(label, each=rows))
        assert list(scholar.addons[0].seen.values()) == [epochs] * rows
        assert max(scholar.addons[0].sizes) <= batch_size


@pytest.mark.parametrize(("kind", "name"), [(VAE, "vae"), (GAN, "gan")])
def test_a_generator_sees_each_real_row_once_an_epoch(kind, name):
    seen = {}

    class Counting(kind):
        def batches(self, lesson):
            batches = super().batches(lesson)
            return lambda index: seen.setdefault(index, batches(index))

    taught(tiny_scholar(Counting(**dict(make("generator", name, epochs=1).config))), (0, 1), each=37)
    x = torch.cat([rows.x for rows, _ in seen.values()])
    assert len(x) == len(x.unique(dim=0)) == 74


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, unique=True), min_size=1, max_size=30), st.booleans())
def test_merging_keeps_every_class_and_row(tasks, sparingly):
    syllabus = Syllabus("class")
    for labels in tasks:
        unmerged = syllabus.with_task(labels, [2] * len(labels))
        syllabus, change = unmerged.merged(sparingly)
        assert syllabus.outputs == unmerged.outputs
        assert torch.equal(syllabus.output_of[change.conditions], unmerged.output_of)
    assert syllabus.tasks == len(tasks)
    assert sum(condition.rows for condition in syllabus.conditions) == 2 * sum(map(len, tasks))
    assert len(syllabus.conditions) <= len(syllabus.outputs) * (3 + 5 if sparingly else 1)


def test_large_domains_are_not_merged():
    syllabus = Syllabus("domain").with_task([0], [500]).with_task([0], [500]).merged()[0]
    assert [c.rows for c in syllabus.with_task([0], [5]).merged()[0].conditions] == [500, 505]


@pytest.mark.parametrize(
    ("generator", "addon"), [("mixture", None), ("vae", None), (None, "rehearsal"), (None, "icarl"), (None, "bic")]
)
def test_many_small_updates_leave_a_scholar_of_the_same_size(generator, addon):
    addons = [make("addon", addon, budget=20)] if addon else []
    generator = make("generator", generator, **{"steps": 1} if generator == "vae" else {}) if generator else None
    scholar, (x, y) = tiny_scholar(generator, addons, make("solver", "mlp", steps=1)), digits(0, 1, each=None)
    sizes = []
    for rows in np.random.default_rng(0).integers(len(y), size=(60, 6)):
        scholar.learn(x[rows], y[rows])
        sizes.append(sum(part.stored_bytes for part in scholar.parts.values()))
    assert scholar.syllabus.tasks == 60
    assert sizes[-1] <= 1.5 * max(sizes[:30])
    assert not addon or 18 <= scholar.stored_real_samples <= 20


def test_a_store_keeps_taking_in_a_class_that_comes_back():
    scholar, (x, y) = (
        tiny_scholar(None, [make("addon", "rehearsal", budget=40)], make("solver", "mlp", steps=1)),
        digits(0, each=120),
    )
    for start in range(0, 120, 4):
        scholar.learn(x[start : start + 4], y[:4])
    late = {row.tobytes() for row in x[60:]}
    assert 12 <= sum(row.numpy().tobytes() in late for row in scholar.addons[0].store.x) <= 28


def test_every_row_is_equally_likely_to_be_in_a_reservoir():
    x, kept = torch.arange(20.0)[:, None].expand(-1, 2), Counter()
    for seed in range(60):
        keeper = make("addon", "rehearsal", budget=5, selection="reservoir")
        scholar = tiny_scholar(None, [keeper], make("solver", "mlp", steps=1, hidden=2), seed=seed)
        for label, rows in enumerate([x[:4], x[4:16], x[16:]]):
            scholar.learn(rows, [label] * len(rows))
        assert scholar.stored_real_samples == 5
        kept.update(scholar.addons[0].store.conditions.tolist())
    assert [kept[label] / 300 for label in range(3)] == pytest.approx([0.2, 0.6, 0.2], abs=0.06)


@pytest.mark.parametrize(
    ("generator", "addon"), [(g, None) for g in GENERATORS] + [(None, a) for a in ADDONS if a not in ("hat", "topic")]
)
def test_a_forgotten_class_leaves_the_others_as_they_were(tmp_path, generator, addon):
    scholar, x = taught(tiny_scholar(generator, [addon] if addon else []), (0, 1), (2, 3), each=10), digits(3)[0]
    before = scholar.predict_proba(x)[:, [0, 2, 3]]
    scholar.drop([1])
    scholar.save(tmp_path)
    scholar = Scholar.load(tmp_path)
    assert scholar.classes == [0, 2, 3]
    torch.testing.assert_close(scholar.predict_proba(x), before / before.sum(1, keepdim=True))
    assert taught(scholar, (4,), each=10).classes == [0, 2, 3, 4]


def test_replay_goes_on_rightly_after_a_class_is_forgotten():
    scholar = taught(tiny_scholar("mixture", solver=make("solver", "mlp", steps=120, lr=1e-2)), (0, 1, 2))
    scholar.drop([0])
    assert accuracy_on(taught(scholar, (3,)), 1, 2, 3) > 0.85


def test_forgetting_is_refused_where_it_cannot_be_done():
    with pytest.raises(ScholarError, match="topic cannot drop"):
        taught(tiny_scholar(None, ["topic"]), (0, 1)).drop([0])
    scholar = taught(tiny_scholar(make("generator", "vae", conditional=False)), (0, 1))
    with pytest.raises(ScholarError, match="GrowingEmbedding"):
        scholar.drop([0])
    assert scholar.classes == [0, 1]


def vectors(classes):
    y = np.arange(classes).repeat(12)
    return np.random.default_rng(0).normal(size=(len(y), 200)) + np.eye(200)[y] * 8, y


def test_what_a_task_did_not_change_is_stored_once(tmp_path):
    (x, y), scholar, expected = vectors(24), Scholar.from_preset("vectors"), []
    for rows in np.split(np.arange(len(y)), 12):
        scholar.learn(x[rows], y[rows])
        scholar.save(tmp_path)
        expected.append(scholar.predict_proba(x))
    stored = sum(path.stat().st_size for path in tmp_path.glob("checkpoints/generator-*"))
    assert stored < 1.5 * scholar.generator.stored_bytes
    for task in 3, 12:
        assert torch.equal(Scholar.load(tmp_path, task).predict_proba(x), expected[task - 1])


def test_an_update_links_its_parents_classes_and_outlives_it(scholar, no_report):
    x, y = vectors(9)
    np.savez("old.npz", x_train=x[y < 8], y_train=y[y < 8])
    np.savez("new.npz", x_train=x[y == 8], y_train=y[y == 8])
    scholar("train", "--data=old.npz", "--out=v1")
    scholar("train", "--data=new.npz", "--from=v1", "--out=v2")
    assert sorted(path.stat().st_nlink for path in Path("v2").glob("checkpoints/generator-*")) == [1, 2]
    scholar("forget", "v2", "--classes=8", "--out=v3")
    assert len(list(Path("v3").glob("checkpoints/generator-*"))) == 1
    shutil.rmtree("v1")
    assert Scholar.load("v2").score(x, y) == 1


def test_a_long_stream_is_scored_whole_at_intervals(scholar, monkeypatch):
    x, y = vectors(14)
    np.savez("data.npz", x_train=x, y_train=y)
    monkeypatch.setattr("gr_framework.runs.after_task.LONG_STREAM", 6)
    monkeypatch.setattr("gr_framework.runs.after_task.SCORINGS", 3)
    scholar("train", "--data=data.npz", "--tasks=7", "--out=thin")
    scholar("train", "--data=data.npz", "--tasks=7", "--score-every=1", "--out=full")
    thin, full = results("thin"), results("full")
    assert [task for task, value in enumerate(thin["incremental_accuracy"], 1) if value is not None] == [1, 3, 6, 7]
    for task, (row, whole) in enumerate(zip(thin["accuracy_matrix"], full["accuracy_matrix"], strict=True), 1):
        assert row == (whole if task in (1, 3, 6, 7) else [None] * (task - 1) + whole[-1:])
