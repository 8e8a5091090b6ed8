"""The best that the bounds prove of each true risk."""

from collections.abc import Iterator, Sequence

from hkjax._claims import Kind
from hkjax._report.lines import Finding, Line, Omission, join_notes
from hkjax._report.risks import Risks

GUARANTEE = "guarantee"


def guarantee_findings(risks: Risks, lines: Sequence[Line]) -> Iterator[Finding]:
    """For each risk, the training risk plus its least rigorous bound; or else how to get one."""
    is_found = False
    for risk in filter(None, (risks.error, risks.loss, risks.teacher)):
        tried = [line for line in lines if line.risk == risk.name]
        rigorous = [line for line in tried if line.kind.is_rigorous and not line.is_vacuous]
        if not rigorous:
            continue
        is_found = True
        best = min(rigorous, key=lambda line: line.value)
        assert isinstance(best.value, float)
        note = join_notes(f"from the {best.name} bound below{_chances(best, tried)}", best.assumptions)
        yield Line(GUARANTEE, f"true {risk.name}", risk.train + best.value, Kind.UPPER_BOUND, note=note)
    if not is_found:
        yield Omission(GUARANTEE, f"no bound is both rigorous and informative{_way_out(risks)}")


def _chances(best: Line, tried: Sequence[Line]) -> str:
    """The choice among the bounds depends on the data, so the chances that they fail add up."""
    if not best.failure:
        return ""
    alone = f", which fails with probability at most {best.failure:.3g}"
    failures = [line.failure for line in tried if line.failure and line.kind.is_rigorous]
    if len(failures) == 1:
        return alone
    return f"{alone}; as the least of {len(failures)} bounds, at most {min(sum(failures), 1):.3g}"


def _way_out(risks: Risks) -> str:
    needs = ["test_data"] if risks.loss.fresh is None else []
    if risks.error is None and risks.loss.loss_range is None:
        needs.append("loss_range")
    return f"; pass {' and '.join(needs)} for a test-set bound" if needs else ""
