"""Which components can work together."""

from gr_framework.components.classifier import Classifier
from gr_framework.components.solver import ClosedFormSolver, Solver
from gr_framework.errors import ScholarError
from gr_framework.options import Replay
from gr_framework.registry import name_of


def check_compatible(classifier: Classifier, replay: Replay) -> None:
    """Refuse components that cannot work in this scenario or with each other."""
    generator, solver, scenario = classifier.generator, classifier.solver, classifier.scenario
    if generator and not generator.conditional and (replay.symmetry or replay.labels == "condition"):
        raise ScholarError("an unconditional generator needs replay.symmetry=0 and replay.labels=soft or hard")
    if generator and replay.guided and not (generator.conditional and scenario == "class"):
        raise ScholarError("guided replay needs class-IL and conditions; set replay.candidates=1 and replay.steer=0")
    if generator and replay.steer and not generator.steers:
        raise ScholarError("replay.steer needs --generator diffusion; guide any other with replay.candidates")
    if generator and generator.follows_solver and isinstance(solver, ClosedFormSolver):
        raise ScholarError(f"{name_of('generator', generator)} needs a network to draw from; use --solver quick-resnet")
    if isinstance(solver, Solver) and solver.needs_likelihood and not (generator and generator.has_likelihood):
        raise ScholarError(
            f"{name_of('solver', solver)} needs a conditional generator with a likelihood; use --generator mixture"
        )
    owners = {"the replay": "a generator (see --generator none)"} if generator else {}
    for addon in classifier.addons:
        name = name_of("addon", addon)
        if isinstance(solver, ClosedFormSolver):
            raise ScholarError(f"{name} acts on gradient steps, and a closed form takes none; use --solver mlp")
        if scenario not in addon.scenarios:
            fix = " or ".join(f"--scenario {each}" for each in addon.scenarios)
            raise ScholarError(f"{name} cannot run in {scenario}-IL: {addon.scenario_reason}; use {fix}")
        for role in sorted(addon.owns(classifier) | {f"the name '{name}'"}):
            if role in owners:
                raise ScholarError(f"{owners[role]} and {name} cannot be combined: each needs {role} to itself")
            owners[role] = name


def known_failures(classifier: Classifier) -> list[str]:
    """Warnings about add-ons that will run here, but are known not to work."""
    exemplars = any("the exemplars" in addon.owns(classifier) for addon in classifier.addons)
    if classifier.scenario != "class" or classifier.generator or exemplars:
        return []
    return [
        f"{name_of('addon', addon)} alone is known to fail in class-IL, where old and new classes are "
        "never seen together; add a generator or rehearsal"
        for addon in classifier.addons
        if addon.needs_old_rows
    ]
