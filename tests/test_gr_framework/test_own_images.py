"""Train on a folder, delete it, come back with more."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import digits, results, same_scholar, taught, tiny_scholar, write_folders

from gr_framework import Scholar, ScholarError, train
from gr_framework.data.cache import cache_root
from gr_framework.scholar.export import export

SMALL = "--solver.steps=80", "--cnn.channels=8,8"
ENCODED = "--encoder=timm", "--timm.model=test_resnet", "--timm.size=32", "--solver.steps=200", "--solver.lr=0.1"


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_then_b_in_a_new_process_equals_both_in_one(scholar, no_report):
    write_folders("both", {"a": 0, "b": 1, "c": 2, "d": 3})
    write_folders("january", {"a": 0, "b": 1})
    write_folders("february", {"c": 2, "d": 3})
    scholar("train", "--data", "both", "--tasks", 2, *SMALL, "--addons", "ewc", "--ewc.samples=9", "--out", "one")
    scholar("train", "--data", "january", *SMALL, "--addons", "ewc", "--ewc.samples=9", "--out", "v1")
    shutil.rmtree("january")
    before = files(shutil.move("v1", "moved"))
    command = [sys.executable, "-m", "gr_framework", "train", "--from", "moved", "--data", "february", "--out", "v2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "estimate from generated samples" in done.stdout, done.stderr
    assert same_scholar(Scholar.load("one"), Scholar.load("v2"))
    assert files("moved") == before


def test_new_classes_and_more_of_a_known_one_are_predicted_by_name(scholar, refused, no_report):
    assert "Preset: pixels" in scholar(
        "train", "--data", write_folders("m1", {"cat": 0, "dog": 1}), *SMALL, "--out", "v1"
    )
    scholar("train", "--from", "v1", "--data", write_folders("m2", {"=ant": 4}, each=7), "--out", "v2")
    scholar("train", "--from", "v2", "--data", write_folders("m3", {"Dog": 1}, 8, "test"), "--out", "v3")
    assert results("v3")["classes"] == ["cat", "dog", "=ant"]

    scholar("predict", "v3", write_folders("new", {"cat": 0, "dog": 1, "=ant": 4}, 10, "test"), "--csv", "labels.csv")
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert list(rows[0]) == ["path", "label", "probability"]
    assert {row["label"] for row in rows} == {"cat", "dog", "'=ant"}
    assert sum(row["label"].lstrip("'") == Path(row["path"]).parent.name for row in rows) >= 26

    table = [line.split() for line in scholar("evaluate", "v2", "--data", "new").splitlines()]
    assert (table[1][0], table[1][-1], table[2][0]) == ("=ant", "new", "cat")
    assert float(table[2][-1]) == pytest.approx(float(table[2][2][:-1]) - float(table[2][3][:-1]))
    assert f"Real samples stored: {results('v3')['stored_real_samples']}." in scholar("info", "v3")
    assert "cannot change solver.channels" in refused("train", "--from", "v1", "--data", "m2", "--cnn.channels=4")
    assert "never modified" in refused("train", "--from", "v1", "--data", "m2", "--out", "v1")
    assert "does not exist" in refused("predict", "v3", "nothing.png")


def test_changed_data_do_not_resume_a_run(scholar, refused, no_report):
    flags = "train", "--data", write_folders("photos", {"a": 0, "b": 1}, each=6), "--solver.steps=2", "--out", "run"
    Image.new("L", (8, 8), 2).save("photos/a/0.bmp")  # the same name and size as what replaces it
    scholar(*flags)
    Image.new("L", (8, 8), 1).save("photos/a/0.bmp")
    assert "other data" in refused(*flags)


def test_features_of_folders_are_not_kept_and_from_needs_no_download(scholar, no_report, hub):
    cached = set(cache_root().glob("features-*"))
    assert "Preset: photos" in scholar(
        "train", "--data", write_folders("m1", {"a": 0, "b": 1}), *ENCODED, "--out", "v1"
    )
    scholar("train", "--from", "v1", "--data", write_folders("m2", {"c": 2}), "--out", "v2")
    assert hub == ["test_resnet"]
    assert next(Path("v1").glob("checkpoints/encoder-*")).samefile(next(Path("v2").glob("checkpoints/encoder-*")))
    assert set(cache_root().glob("features-*")) == cached
    predictions = np.reshape(Scholar.load("v2").predict(digits(0, 1, 2, part="test")[0]), (3, 30))
    assert (predictions == [["a"], ["b"], ["c"]]).mean(1).min() > 0.5  # even on a random encoder's features


def test_features_of_arrays_are_cached_on_request_by_content_and_in_private(scholar, no_report, hub):
    x, y = digits(5, 6, 7, 8)
    counts = [len(list(cache_root().glob("features-*")))]
    for name, images, flag in (
        ("a", x, "--seed=0"),
        ("b", x, "--cache"),
        ("c", x, "--cache"),
        ("d", 255 - x, "--cache"),
    ):
        np.savez(f"{name}.npz", x_train=images, y_train=y)
        flags = "--solver.steps=1", "--tasks=2", f"--order-seed={len(counts)}", flag
        scholar("train", "--data", f"{name}.npz", *ENCODED, *flags, "--out", name)
        counts.append(len(list(cache_root().glob("features-*"))))
    assert np.diff(counts).tolist() == [0, 1, 0, 1]
    assert {path.stat().st_mode & 0o077 for path in cache_root().glob("features-*")} == {0}
    assert len(list(Path("a").glob("checkpoints/encoder-*"))) == 1
    assert str(cache_root()) in scholar("info")


def test_export_carries_preprocessing_and_names(scholar, no_report, hub):
    scholar(
        "train",
        "--data",
        write_folders("m1", {"zéro": 0, "one": 1}),
        *ENCODED,
        "--timm.mixed_precision=true",
        "--out",
        "run",
    )
    scholar("export", "run")
    session, x = onnxruntime.InferenceSession("run/model.onnx"), digits(0, 1, each=4, part="test")[0]
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["one", "zéro"]
    (probabilities,) = session.run(None, {"input": np.stack([x] * 3, axis=-1)})
    in_float32 = Scholar.load("run")
    in_float32.encoder.config = in_float32.encoder.config.model_copy(update={"mixed_precision": False})
    np.testing.assert_allclose(probabilities, in_float32.predict_proba(x), atol=0.01)


@pytest.mark.parametrize(("addon", "scenario"), [("icarl", "class"), ("hat", "task")])
def test_export_includes_the_add_ons(tmp_path, addon, scenario):
    scholar, x = taught(tiny_scholar(None, [addon], "cnn", scenario=scenario), (0, 1), (2, 3)), digits(2, each=1)[0]
    export(scholar, tmp_path / "model.onnx", task=2)
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x[..., None]})
    np.testing.assert_allclose(probabilities, scholar.predict_proba(x, 2), atol=1e-4)


def test_parent_in_python_is_from(scholar, no_report):
    scholar(
        "train",
        "--data",
        write_folders("m1", {"a": 0}),
        "--addons=rehearsal",
        "--rehearsal.budget=1",
        "--solver.steps=2",
        "--out=v1",
    )
    with pytest.raises(ScholarError, match="raise its budget"):
        train("v2", parent="v1", data=write_folders("m2", {"b": 1}))
    assert train("v2", parent="v1", data="m2", rehearsal={"budget": 8})["classes"] == ["a", "b"]


def test_domain_il_does_not_gain_classes_through_from(scholar, refused, no_report):
    scholar(
        "train", "--data", write_folders("m1", {"a": 0, "b": 1}), "--scenario=domain", "--solver.steps=2", "--out=v1"
    )
    assert "the new data add c" in refused("train", "--from=v1", "--data", write_folders("m2", {"a": 2, "c": 3}))
