"""`scholar export`: an ONNX model that needs nothing of this package."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework.components.encoder import Encoder
from gr_framework.errors import ScholarError
from gr_framework.files import write_atomically
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar

TOLERANCE = 1e-3  # on probabilities


class Predictor(nn.Module):
    """Byte images (n, height, width, channels) of any size, or float rows, to probabilities and novelty."""

    def __init__(self, scholar: Scholar, task: int) -> None:
        super().__init__()
        self.scholar, self.task, self.encoder = scholar, task, scholar.encoder.for_export()
        self.parts = nn.ModuleList(part for part in scholar.parts.values() if not isinstance(part, Encoder))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        classifier, solver, spec = self.scholar.classifier, self.scholar.solver, self.scholar.spec
        if spec and spec.pixels:
            x = F.interpolate(x.permute(0, 3, 1, 2) / 255, spec.shape[1:], mode="bicubic", antialias=True).clamp(0, 1)
        tasks = torch.full((x.shape[0],), self.task)
        features = self.encoder(x)
        output = classifier(self.scholar.encoder.condense(features) if classifier.takes_release else features, tasks)
        probabilities = classifier.decide(output, tasks).softmax(1)
        if not self.scholar.has_novelty:
            return (probabilities,)
        return probabilities, solver.novelty(output.features, classifier)


def export(scholar: Scholar, path: Path, task: int | None) -> float:
    """Write the model if onnxruntime agrees with the scholar, and return their largest difference."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise ScholarError("export needs ONNX; install gr-framework with its [onnx] extra")
    import onnxruntime

    if scholar.scenario == "task" and not 1 <= (task or 0) <= scholar.syllabus.tasks:
        raise ScholarError(f"a task-IL scholar needs the task, from 1 to {scholar.syllabus.tasks}")
    assert scholar.spec is not None
    shape, pixels = scholar.spec.shape, scholar.spec.pixels
    with seeded("export"):
        x = torch.randn(5, *shape)
    x = (255 * x.sigmoid()).byte().permute(0, 2, 3, 1).contiguous() if pixels else scholar.encoder.decode(x)
    axes = dict(enumerate(["rows", "height", "width"] if pixels else ["rows"]))
    example = x.repeat(1, 2, 3, 1)[:3] if pixels else x[:3]  # another size, so that the resize is traced
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the exporter warns about its own internals
        predictor = Predictor(scholar, (task or 1) - 1).eval()
        expected = predictor(x)
        program = torch.onnx.export(
            predictor,
            (example,),
            input_names=["input"],
            output_names=["probabilities", "novelty"][: len(expected)],
            dynamic_shapes=(axes,),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["class_names"] = json.dumps(scholar.classes)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    content = program.model_proto.SerializeToString()
    exported = onnxruntime.InferenceSession(content).run(None, {"input": x.numpy()})
    difference = float(np.max([np.abs(a - b.numpy()).max() for a, b in zip(exported, expected, strict=True)]))
    if not difference <= TOLERANCE:
        raise ScholarError(f"the exported model differs from the original by {difference:.2g}, so it was not written")
    write_atomically(path, content)
    return difference
