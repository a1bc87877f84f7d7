"""The tables of onnx_bench.py, and its verdicts on the goals."""

import statistics
from dataclasses import dataclass
from typing import Any

from goals import Goal, spread
from onnx_models import Model
from onnx_peers import NOT_MADE, PEERS, Result

MAKERS = ("nncf", "aimet")


@dataclass
class Row:
    """All that was measured of one model."""

    model: Model
    ours: Result
    from_run: Result | None
    peers: list[Result]
    float_ms: float = 0

    def results(self) -> list[Result]:
        return [result for result in (self.ours, self.from_run, *self.peers) if result]

    def best(self, *tools: str) -> Result | None:
        """The peer's model with the least noise, among these tools or among all."""
        made = [peer for peer in self.peers if not peer.failure and peer.tool in (tools or PEERS)]
        return max(made, key=lambda peer: peer.snr_db, default=None)

    def close_peers(self) -> list[Result]:
        """At any setting, those that are better than ours or at most 10 dB worse."""
        return [p for p in self.peers if not p.failure and p.snr_db >= self.ours.snr_db - 10]

    def said(self, key: str) -> float | None:
        return (self.ours.said or {}).get(key)

    def ratios(self) -> dict[Goal, dict[str, float]]:
        """For each goal and case, how many times better ours is. A failure of ours gives 0."""
        ours, name = self.ours, self.model.name

        def over(theirs: float, own: float | None) -> float:
            return theirs / own if own else 0

        def less_noise(own: Result, theirs: Result | None) -> dict[str, float]:
            if not theirs or theirs.failure:
                return {}
            return {name: 0 if own.failure else 10 ** ((own.snr_db - theirs.snr_db) / 10)}

        close = [peer.ms for peer in self.close_peers() if peer.ms]
        makers = {f"{name}, {PEERS[tool]}": p for tool in MAKERS if (p := self.best(tool))}
        return {
            Goal.NOISE: less_noise(ours, self.best()),
            Goal.LATENCY: {name: over(min(close), ours.ms)} if close else {},
            Goal.LATENCY_FLOAT: {name: over(self.float_ms, ours.ms)},
            Goal.MAKE_TIME: {case: over(p.seconds, ours.seconds) for case, p in makers.items()},
            Goal.MAKE_MEMORY: {case: over(p.mib, ours.mib) for case, p in makers.items()},
            Goal.FROM_RUN: less_noise(self.from_run, ours) if self.from_run else {},
        }


def record(row: Row) -> None:
    """Nothing counts while a peer is missing, since that one may be the best."""
    if any(peer.failure == NOT_MADE for peer in row.peers):
        return
    group = "held out" if row.model.held_out else "open"
    for goal, cases in row.ratios().items():
        for case, ratio in cases.items():
            goal.record("Python", f"{case}, {group}", ratio)
    if not row.close_peers():
        Goal.LATENCY.forget("Python", f"{row.model.name}, {group}")


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*titles: str) -> None:
    print()
    print_cells(*titles)
    print("|---" * len(titles) + "|")


def number(value: float | None, form: str = ".1f") -> str:
    return "-" if value is None else format(value, form)


def cell(result: Result | None, field: str = "snr_db", form: str = ".1f") -> str:
    return "fails" if result and result.failure else number(result and getattr(result, field), form)


def print_details(row: Row) -> None:
    model = row.model
    print_heading(model.name, "Setting", "SNR dB", model.task.name, "ms", "MB", "To make: s", "MiB")
    size = model.path().stat().st_size / 1e6
    print_cells("float", "", "", "", f"{row.float_ms:.2f}", f"{size:.1f}", "", "")
    for r in row.results():
        said = [f"{key} {db:.1f}" for key, db in (r.said or {}).items() if db is not None]
        names = PEERS.get(r.tool, r.tool), "; ".join([r.setting, *said])
        if r.failure:
            print_cells(*names, "" if r.failure == NOT_MADE else "fails", r.failure, *[""] * 4)
        else:
            quality = f"{r.snr_db:.1f}", f"{r.agreement:.3f}", number(r.ms, ".2f"), f"{r.mb:.1f}"
            print_cells(*names, *quality, f"{r.seconds:.1f}", f"{r.mib:,.0f}")


def print_changes(rows: list[Row], before: dict[str, Any]) -> None:
    """Latency is a share of float's, since the two runs may have met other loads."""
    print_heading("Before, and now", "SNR dB", "From a run", "Task", "Latency over float's", "MB")
    for row in (row for row in rows if row.model.name in before):
        saved = before[row.model.name]
        old, old_run = (saved[key] and Result(**saved[key]) for key in ("ours", "from_run"))
        shares = old.ms and old.ms / saved["float_ms"], row.ours.ms and row.ours.ms / row.float_ms
        print_cells(
            row.model.name,
            f"{cell(old)}, {cell(row.ours)}",
            f"{cell(old_run)}, {cell(row.from_run)}",
            ", ".join(cell(result, "agreement", ".3f") for result in (old, row.ours)),
            ", ".join(number(share, ".2f") for share in shares),
            ", ".join(cell(result, "mb") for result in (old, row.ours)),
        )


def print_table(rows: list[Row]) -> None:
    """Ratios here are ours over theirs, so less is better."""
    print_heading(
        "Model",
        "Float: ms",
        "calibrant: dB",
        "From a run",
        "Predicted (uncorrected)",
        "Best peer",
        "Task: ours / from a run / best peer",
        "Latency over: fastest close peer / float",
        "Size over float's",
        "Time to make over: NNCF / AIMET",
        "Memory over: NNCF / AIMET",
    )
    for row in rows:
        model, best, ratios = row.model, row.best(), row.ratios()
        predicted = number(row.said("predicted"))
        if (uncorrected := number(row.said("uncorrected"))) != predicted:
            predicted += f" ({uncorrected})"
        agreements = (cell(result, "agreement", ".3f") for result in (row.ours, row.from_run, best))
        latency = [ratios[goal].get(model.name) for goal in (Goal.LATENCY, Goal.LATENCY_FLOAT)]
        seconds, memory = (
            [ratios[goal].get(f"{model.name}, {PEERS[tool]}") for tool in MAKERS]
            for goal in (Goal.MAKE_TIME, Goal.MAKE_MEMORY)
        )
        print_cells(
            model.name + (", held out" if model.held_out else ""),
            f"{row.float_ms:.1f}",
            cell(row.ours),
            cell(row.from_run),
            predicted,
            f"{best.snr_db:.1f}, {PEERS[best.tool]}" if best else "-",
            f"{model.task.name} {' / '.join(agreements)}",
            inverses(latency),
            number(row.ours.mb * 1e6 / model.path().stat().st_size or None, ".2f"),
            inverses(seconds),
            inverses(memory),
        )
    print()
    for row in rows:
        for tool, name in PEERS.items():
            failures = [peer.failure for peer in row.peers if peer.tool == tool]
            if missing := failures.count(NOT_MADE):
                print(f"- {row.model.name}: {missing} of {name}'s settings are not made.")
            elif failures and all(failures):
                print(f"- {row.model.name}: {name} fails: {failures[0]}")


def inverses(ratios: list[float | None]) -> str:
    return " / ".join(f"{1 / ratio:.2f}" if ratio else "-" for ratio in ratios)


def ratios_of(rows: list[Row], group: str) -> dict[Goal, dict[str, float]]:
    """Each model's ratios, and those of the group as a whole."""
    ratios: dict[Goal, dict[str, float]] = {goal: {} for goal in Goal}
    for row in rows:
        for goal, cases in row.ratios().items():
            ratios[goal] |= cases
    if noises := list(ratios[Goal.NOISE].values()):
        ratios[Goal.NOISE_MEAN][group] = statistics.geometric_mean(noises) if all(noises) else 0
    for goal, key in ((Goal.PREDICTED, "predicted"), (Goal.UNCORRECTED, "uncorrected")):
        pairs = [(row.said(key), row.ours.snr_db) for row in rows]
        near = [said is not None and abs(said - measured) <= 3 for said, measured in pairs]
        ratios[goal][group] = sum(near) / len(near)
    return {goal: cases for goal, cases in ratios.items() if cases}


def print_verdicts(rows: list[Row]) -> None:
    """Ratios here are how many times better ours is, as in goals.py."""
    for held_out, group in ((False, "open"), (True, "held out")):
        if not (members := [row for row in rows if row.model.held_out == held_out]):
            continue
        partly = any(peer.failure == NOT_MADE for row in members for peer in row.peers)
        title = f"Goals: {len(members)} {group}" + ("; peers are missing" * partly)
        print_heading(title, "Beside", "At least", "Reached", "Verdict")
        for goal, cases in ratios_of(members, "all together").items():
            missed = "; ".join(case for case, ratio in cases.items() if ratio < goal.least)
            verdict = f"MISSED: {missed}" if missed else "met"
            print_cells(
                goal.work, goal.peer, f"{goal.least:.2g}x", spread([*cases.values()]), verdict
            )
