from contextlib import nullcontext
from itertools import combinations

import pytest
import torch
from support import ADDONS, digits, make, results, same_scholar, taught, tiny_scholar

from gr_framework import Scholar, ScholarError


@pytest.mark.parametrize("generator", [None, "mixture"])
@pytest.mark.parametrize("scenario", ["class", "domain", "task"])
def test_every_pair_trains_and_reloads_or_is_refused_up_front(tmp_path, monkeypatch, scenario, generator):
    # Guards against power cuts and failed tasks take a quarter of the time, and have tests of their own.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(Scholar, "_undone_on_failure", nullcontext)
    generator = generator and make("generator", generator, clusters=1, rank=0)
    solver, trained = make("solver", "mlp", steps=2, hidden=8), 0
    tasks = [
        (x, y % 2 if scenario == "domain" else y)
        for x, y in (digits(0, 1, each=6), digits(2, 3, each=6), digits(4, 5, each=6))
    ]
    for pair in combinations(ADDONS, 2):
        try:
            scholar = tiny_scholar(generator, pair, solver, scenario=scenario)
        except ScholarError as error:
            assert any(name in str(error) for name in pair)
            continue
        for task in tasks[:2]:
            scholar.learn(*task)
        scholar.save(tmp_path / "+".join(pair))
        reloaded = Scholar.load(tmp_path / "+".join(pair))
        assert torch.equal(scholar.predict_proba(tasks[0][0], 1), reloaded.predict_proba(tasks[0][0], 1)), pair
        for each in scholar, reloaded:
            each.learn(*tasks[2])
        assert same_scholar(scholar, reloaded), pair
        trained += 1
    assert trained >= 30


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize("name", ["l2", "ewc", "mas", "si", "lwf", "icarl", "bic", "der", "er-ace", "hat", "topic"])
def test_every_declared_term_is_active(tmp_path, monkeypatch, name, reload):
    scholar = taught(tiny_scholar(None, [name], scenario="task" if name == "hat" else "class"), (0, 1))
    if reload:
        scholar.save(tmp_path)
        scholar = Scholar.load(tmp_path)
    addon, seen = scholar.addons[0], {}
    original = type(addon).loss

    def watched(self, step):
        terms, parameters = original(self, step), [*step.lesson.classifier.solver.parameters(), *self.parameters()]
        for key, term in terms.items():
            gradients = torch.autograd.grad(term, parameters, retain_graph=True, materialize_grads=True)
            seen[key] = min(abs(term.item()), max(gradient.abs().max().item() for gradient in gradients))
        return terms

    monkeypatch.setattr(type(addon), "loss", watched)
    taught(scholar, (2, 3))
    assert set(seen) == set(addon.terms) != set()
    assert min(seen.values()) > 0


def test_bic_alone_works_with_its_defaults(scholar, no_report):
    scholar("train", "--generator", "none", "--addons", "bic", "--solver.steps=100", "--out", "run")
    assert results("run")["final_accuracy"] > 0.88
    assert 0 < results("run")["stored_real_samples"] <= 2000


@pytest.mark.parametrize("name", ["ewc", "mas", "lwf"])
def test_known_failures_run_and_say_so(scholar, no_report, name):
    flags = "train", "--generator", "none", "--addons", name, "--solver.steps=3", "--tasks", 2
    assert f"{name} alone is known to fail in class-IL" in scholar(*flags)
    assert "known to fail" not in scholar(*flags, "--scenario", "task")


@pytest.mark.parametrize("flags", [(), ("--distill.hard_weight=0.3",)])
def test_distill_makes_a_solver_five_times_smaller(scholar, refused, no_report, flags):
    scholar("train", "--generator", "mixture", "--solver.steps=100", "--out", "big")
    scholar("distill", "big", "--out", "small", "--distill.steps=400", "--distill.lr=1e-2", *flags)
    small = results("small")
    assert 5 <= small["teacher_parameters"] / small["parameters"] < 5.5
    assert small["teacher_accuracy"] == results("big")["final_accuracy"]
    assert small["final_accuracy"] > small["teacher_accuracy"] - 0.02
    assert Scholar.load("small").predict(digits(7, each=1)[0]) == [7]
    assert "not empty" in refused("distill", "big", "--out", "small")
