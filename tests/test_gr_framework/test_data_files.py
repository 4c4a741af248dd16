"""Folder trees, zips, tables and image formats: understood or refused, never guessed."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gr_framework import ScholarError
from gr_framework.data import trees
from gr_framework.data.decoding import read_image, read_size
from gr_framework.data.folders import find_images
from gr_framework.data.inputs import row_keys
from gr_framework.data.sources import read_dataset

GREY = np.random.default_rng(0).integers(0, 256, (12, 16), dtype=np.uint8)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tree(folders):
    """Two images in each of the folders under data/, which commas part. A name with a dot is an empty file."""
    for number, name in enumerate(folders.split(",")):
        path = Path("data", name)
        (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
        if path.suffix:
            path.touch()
        for image in range(0 if path.suffix else 2):
            Image.fromarray(np.roll(GREY, 2 * number + image)).save(path / f"{image}.png")
    return "data"


def zipped(folder):
    return shutil.make_archive("set", "zip", folder)


@pytest.mark.parametrize("pack", [str, zipped])
@pytest.mark.parametrize(
    ("folders", "option", "classes", "test"),
    [
        ("set/a,set/b,__MACOSX/set/a", None, "a,b", None),
        ("x/y/z/a,x/y/z/b,x/README.md", None, "a,b", None),
        ("café", None, "café", None),
        ("update/only", None, "only", None),
        ("train,car", None, "car,train", None),
        ("freight train,test tube,cat,dog", None, "cat,dog,freight train,test tube", None),
        ("mask,no_mask", None, "mask,no_mask", None),
        ("a,a/more,b", None, "a,b", None),
        ("a/images,b/images", None, "a,b", None),
        ("images/a,images/b,annotations/a/0.xml", None, "a,b", None),
        ("train_set/a,train_set/b,test_set/a", None, "a,b", "test_set"),
        ("set/Training Data/a,set/Training Data/b,set/ValidationData/b", None, "a,b", "ValidationData"),
        ("seg_train/seg_train/a,seg_train/seg_train/b,seg_test/seg_test/a,seg_pred/seg_pred", None, "a,b", "seg_test"),
        ("train/a,train/b,test", None, "a,b", None),
        ("train/f/a/x,train/f/b,train/v/c,valid/f/b,icons/f/b", "leaf", "b,c,x", "valid"),
        ("train/f/a/x,train/f/b,train/v/c,valid/f/b,icons/f/b", "top", "f,v", "valid"),
        ("train/steam,train/diesel,car/old", "top", "car,train", None),
    ],
)
def test_a_tree_is_understood(pack, folders, option, classes, test):
    dataset = read_dataset(pack(tree(folders)), option)
    assert list(dataset.classes) == classes.split(",")
    assert (dataset.test and dataset.test_name) == test
    assert not test or set(dataset.test.y) <= set(dataset.classes)


@pytest.mark.parametrize(
    ("folders", "option", "message"),
    [
        ("f/a,v/b,v/c", None, r"--classes top gives 2 \(f, v\), and --classes leaf gives 3 \(a, b, c\)"),
        ("f,f/a,f/b,v", None, "--classes top"),
        ("f,f/a,v/b", "leaf", "in no innermost folder"),
        ("apple/red,pepper/red", "leaf", "may be one class"),
        ("train/images,train/labels/0.txt", None, "detection"),
        ("images/train,images/val,labels/train/0.txt", None, "without class folders"),
        ("shots,boxes/0.xml,boxes/1.xml", None, "detection"),
        ("train/images,train/masks,test/images,test/masks", None, "segmentation"),
        ("JPEGImages,SegmentationClass", None, "segmentation"),
        ("one/images,one/masks,two/images,two/masks", None, "segmentation"),
        ("train,test", None, "without class folders"),
        ("train/a,train/b,other/a", None, "may be the training split"),
        ("train/a,train_extra/a,test/a", None, "several splits"),
        ("set/train/a,set/test/a,samples/x", "leaf", "give --data data/set$"),
        ("a/train,a/test,b/train,b/test", None, "splits further down"),
    ],
)
def test_a_tree_that_could_mean_two_things_is_refused(capsys, folders, option, message):
    with pytest.raises(ScholarError, match=message):
        read_dataset(tree(folders), option)
    assert not capsys.readouterr().err


def test_val_is_kept_beside_test():
    dataset = read_dataset(tree("train/a,train/b,val/A,test/b"))
    assert (dataset.validation.y.tolist(), dataset.test.y.tolist()) == (["a", "a"], ["b", "b"])


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [("a/up", "..", None), ("a/out", "../..", None), ("a/b", "../b", "same folder"), ("c", "../gone", "missing")],
)
def test_links(link, target, message):
    Path(tree("a,b"), link).symlink_to(target)
    if message:
        with pytest.raises(ScholarError, match=message):
            read_dataset("data")
    else:
        assert read_dataset("data").train.y.tolist() == ["a", "a", "b", "b"]


def test_a_zip_is_read_in_place_within_limits(monkeypatch):
    archive = zipped(tree("a,b"))
    assert row_keys(read_dataset(archive).train.x).tolist() == row_keys(read_dataset("data").train.x).tolist()
    assert str(find_images([Path("set.zip")])[0]) == str(Path("set.zip/a/0.png"))
    for limit in ("MAX_MEMBER_BYTES", "MAX_ZIP_BYTES"):
        monkeypatch.setattr(trees, limit, 100)
        with pytest.raises(ScholarError, match="limit"):
            row_keys(read_dataset(archive).train.x)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath,label\r\na/0.png,=x\r\nb/1.png,y\r\n",
        "My photos;\n\n Label ;File Name\n=x;a\\0.png\n;\ny ;b\\1.png\n",
        "path\tlabel\ndata/a/0.png\t=x\ndata/b/1.png\ty\ndata/b/1.png\tY\n",
        "path,label,probability,novelty\nset.zip/a/0.png,'=x,0.9,0.1\nset.zip/a/1.png,,0.5,1\nset.zip/b/1.png,y,1,0\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(text):
    zipped(tree("a,b"))
    Path("data/labels.csv").write_bytes(text.encode())
    train = read_dataset("data/labels.csv").train
    assert train.y.tolist() == ["=x", "y"]
    assert row_keys(train.x).tolist() == row_keys(read_dataset("data").train.x)[[0, 3]].tolist()


def test_a_table_with_splits_and_tasks():
    Path(tree("a,b"), "t.csv").write_text(
        "path,label,split,task\na/0.png,a,Train,1\nb/0.png,b,train,2\nb/1.png,b,val,2"
    )
    dataset = read_dataset("data/t.csv")
    assert (dataset.train.tasks.tolist(), dataset.test.tasks.tolist(), dataset.test_name) == ([1, 2], [2], "val")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/0.png,a", "needs a header"),
        ("path,label\na/0.png,a\na/9.png,a", "line 3: there is no file 'a/9.png'"),
        ("path,label\na/0.png,a\na/0.png,b", "lines 2 and 3 disagree"),
        ("path,label\na/0.png,apple, red", "line 2: more cells"),
        ("path,label,split\na/0.png,a,later", "'later' is not train"),
        ("path,label\na/0.png,#N/A", "spreadsheet's error"),
        ("path,label,task\na/0.png,a,1.0\na/1.png,a,n/a", "line 3: the task 'n/a'"),
        ("path,label\na/0.png,café", "CSV UTF-8"),
    ],
)
def test_a_bad_table_names_the_line(text, message):
    Path(tree("a"), "t.csv").write_text(text, "cp1252")
    with pytest.raises(ScholarError, match=message):
        read_dataset("data/t.csv")


def test_odd_exif_and_a_turned_tiff_are_upright():
    tags = b"\x01\x12\0\3\0\0\0\1\0\6\0\0" + b"\x01\x1a\0\2\0\0\0\3" + b"72\0\0"  # a resolution stored as text
    lying = Image.fromarray(np.rot90(GREY))
    lying.save("a.jpg", quality=100, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + tags + b"\0\0\0\0")
    lying.save("a.tif", tiffinfo={0x0112: 6})
    lying.save("packed.tif", tiffinfo={0x0112: 6}, compression="tiff_lzw")
    for name in ("a.jpg", "a.tif", "packed.tif"):
        assert read_size(Path(name)) == GREY.shape
        assert np.abs(read_image(Path(name), (1, 12, 16)) - GREY.astype(int)).max() <= 2


def test_a_tiff_of_several_pages_is_refused():
    Image.fromarray(GREY).save("stack.tif", save_all=True, append_images=[Image.fromarray(GREY)] * 2)
    with pytest.raises(ScholarError, match="3 pages"):
        read_image(Path("stack.tif"), (1, 12, 16))


def test_heic_from_a_phone():
    import pillow_heif

    ramp = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (32, 1))
    Path("data/a").mkdir(parents=True)
    pillow_heif.from_pillow(Image.fromarray(ramp).convert("RGB")).save("data/a/phone.HEIC", quality=95)
    files = read_dataset("data").train.x
    assert np.abs(next(files.at(files.typical_shape).batches(1)).numpy() - ramp.astype(int)).max() <= 4


def test_an_npz_that_overstates_its_shape_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**6)})
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name in ("x_train.npy", "y_train.npy"):
            archive.writestr(name, header.getvalue())
    with pytest.raises(ScholarError, match="too short for its shape"):
        read_dataset("data.npz")


def test_an_npz_keeps_its_tasks():
    x, y = np.eye(4), [0, 1, 0, 1]
    np.savez(
        "d.npz", x_train=x, y_train=y, task_train=[0, 0, 1, 1], x_test=x, y_test=y, task_test=y, class_names=[7, 8]
    )
    dataset = read_dataset("d.npz")
    assert (dataset.train.tasks.tolist(), dataset.test.tasks.tolist()) == ([0, 0, 1, 1], y)
