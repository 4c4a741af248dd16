import pytest

from gr_framework import ScholarError
from gr_framework.config.resolution import resolve
from gr_framework.runs.setup import set_up

CLEAN = "generator: gan\ntasks: [4, 3, 3]\nsolver.lr: 0.002\ngan:\n  conditional: false\n  hidden: [8, 8]\n"


def config_from(tmp_path, content, **flags):
    (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return set_up({"config": tmp_path / "c.yaml", **flags}).config


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.002", "2e-3").replace("false", "No").replace("[4, 3, 3]", "4,3,3"),
        CLEAN.replace("generator: gan", "Generator: {name: gan}  # mine").replace("solver.lr", "mlp:\n    lr"),
        f"---\n{CLEAN}replay: {{}}\n",
        f"{CLEAN}from: ~\naddons: ~\npreset: ~\n",
    ],
)
def test_config_files_as_people_type_them(tmp_path, typed):
    assert config_from(tmp_path, typed) == config_from(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: 'seed' is set twice"),
        ("generator:\n", "'generator' has no value"),
        ("seed:1\n", "a space after the colon"),
        ("vae:\n\tsteps: 1\n", "line 2"),
        ("gan: {stpes: 1}\n", "did you mean 'gan.steps'"),
        ("# caf\xe9\nseed: 1\n".encode("cp1252"), "UTF-8"),
        pytest.param("#" * 200_000, "limit", id="huge"),
        pytest.param(f"a: &a [{'1,' * 99}1]\n" + "".join(f"s{n}: *a\n" for n in range(99)), "limit", id="aliases"),
        ("? [a, b]\n: 1\n", "expected 'option: value'"),
    ],
)
def test_unclear_config_files_are_refused(tmp_path, content, message):
    with pytest.raises(ScholarError, match=message):
        config_from(tmp_path, content)


def test_later_wins(tmp_path):
    file = "preset: digits\nvae: {latent: 5, steps: 6}\nmlp.steps: 7\n"
    sections = config_from(tmp_path, file, **{"generator.steps": "9", "solver.steps": "8"}).sections
    assert (sections["vae"].hidden, sections["vae"].latent) == ((256,), 5)
    assert (sections["vae"].steps, sections["mlp"].steps) == (9, 8)


@pytest.mark.parametrize(
    ("flags", "solver"),
    [
        ({}, "nearest-mean"),
        ({"mixture.rank": 2, "addons": "none"}, "nearest-mean"),
        ({"addons": "ewc"}, "mlp"),
        ({"solver.lr": 0.1}, "mlp"),
        ({"mlp.hidden": 8}, "mlp"),
        ({"replay.share": 0.5}, "mlp"),
        ({"solver": "cnn"}, "cnn"),
    ],
)
def test_the_first_of_a_presets_solvers_that_suits_is_used(flags, solver):
    preset = {"solver": ["nearest-mean", "mlp"], "solver.steps": 7, "generator": "mixture", "generator.steps": 7}
    config = resolve([preset], flags=flags)
    assert config.run.solver == solver
    assert dict(config.sections[solver]).get("steps", 7) == 7
