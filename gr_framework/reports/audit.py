"""The membership audit, in words and tables."""

from gr_framework.evaluation.statistics import CONFIDENCE
from gr_framework.reports.records import Json
from gr_framework.reports.tables import Table

ATTACKS = {
    "nearest": "Nearest sample",
    "span": "Span of the samples",
    "likelihood": "Generator's likelihood",
    "solver": "Solver's confidence",
}
# key in a study's summary: (title, the attacks whose best it is)
LEAKS = {
    "generator_leak": ("Generator's leak (AUC)", ("nearest", "span", "likelihood")),
    "solver_leak": ("Solver's leak (AUC)", ("solver",)),
}
BEST_OF_FOUR = 1.15  # margins by which the best of four attacks must beat chance, for as few false alarms as one has
AUDIT_BASIS = f"membership AUC with its {CONFIDENCE:.0%} interval; 0.5 is chance"


def leaks(audit: Json) -> dict[str, float | None]:
    """For the generator and for the solver, the best attack's mean AUC."""
    found = {name: result["auc"] for name, result in audit["mean"].items()}
    return {
        key: max((found[name] for name in names if name in found), default=None) for key, (_, names) in LEAKS.items()
    }


def audit_table(audit: Json) -> Table:
    """The mean over classes, and then each class."""
    totals = {side: sum(row[side] for row in audit["classes"]) for side in ("learned", "unseen")}
    cells = [
        [row["class"], row["learned"], row["unseen"], *(_shown(row[name]) for name in audit["mean"])]
        for row in [{"class": "(mean)", **totals, **audit["mean"]}, *audit["classes"]]
    ]
    return Table(["Class", "Learned rows", "Unseen rows", *(ATTACKS[name] for name in audit["mean"])], cells)


def audit_finding(audit: Json) -> str:
    if not audit["mean"]:
        return (
            "Membership was not audited, for want of unseen rows or of a second class; see `scholar quality --unseen`."
        )
    name, best = max(audit["mean"].items(), key=lambda attack: attack[1]["low"])
    figure = f"AUC {_shown(best)} by the {ATTACKS[name].lower()}, where 0.5 is chance"
    if best["auc"] - 0.5 > BEST_OF_FOUR * (best["auc"] - best["low"]):
        return f"Learned rows can be told from unseen ones: {figure}."
    return f"The membership audit finds no clear leak, which does not prove that there is none: {figure}."


def audit_note(audit: Json) -> str:
    notes = ["An AUC is the chance that a learned row looks more familiar than an unseen row of its class."]
    if audit["on_twin"]:
        notes.append(
            "The saved scholar has learned its hold-out, so this is of a second one that learned only this run's "
            "other rows. To audit the saved one, give rows that it has not learned with --unseen."
        )
    elif audit["unseen"] != "held-out":
        notes.append(
            f"If the {audit['unseen']} rows were collected in another way, that difference counts as a leak too."
        )
    if "allowed" in audit:
        notes.append(f"Between rows that were collected alike, the guarantee allows up to {audit['allowed']:.2f}.")
    if audit["left_out"]:
        notes.append(
            f"{audit['left_out']} of the classes are left out, since they have no unseen rows; small classes leak most."
        )
    return " ".join(notes)


def _shown(result: Json) -> str:
    return f"{result['auc']:.2f} ({result['low']:.2f} to {result['high']:.2f})"
