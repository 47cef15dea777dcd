"""What the retrieval rules deliver on real questions: over random splits, and under a shift.

DATA holds the folders nq and hotpotqa, each with questions.jsonl and corpus.jsonl. Both corpora
go into one index, and each question is its own query.
"""

import argparse
import asyncio
from dataclasses import replace
from pathlib import Path

import numpy as np

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.calibration.direct import DirectSearcher
from cas_dist.cli import main as cas
from cas_dist.config import AciConfig, RetrievalConfig
from cas_dist.config.loading import load_config
from cas_dist.conformal import KEEP_POOL, SetRule, conformal_quantile
from cas_dist.data.questions import read_questions
from cas_dist.data.splits import divide_calibration, split_questions

SETS = ("nq", "hotpotqa")
SPLITS, REPLAYS, STEPS, SEARCHES_PER_STEP = 1000, 20, 400, 64


class Pools:
    """Recorded searches, which any rule can truncate again."""

    def __init__(self, examples):
        self.examples = examples
        self.similarities = np.array([similarities for similarities, _ in examples])
        self.ranks = np.array([np.inf if rank is None else rank for _, rank in examples])

    def pick(self, rows):
        return [self.examples[row] for row in rows]

    def outcome(self, rule, threshold, rows):
        """Counts of searches, pools with evidence, searches that show it, and passages."""
        sizes = rule.sizes(self.similarities[rows], threshold)
        ranks = self.ranks[rows]
        return np.array([len(rows), np.isfinite(ranks).sum(), (ranks < sizes).sum(), sizes.sum()])


def over_splits(pools, rule, alpha, fitted):
    rng, outcomes = np.random.default_rng(0), []
    scores = [rule.evidence_scores([each] * (rule.name != "top_k")) for each in pools.examples]
    for _ in range(SPLITS):
        order = rng.permutation(len(pools.examples))
        threshold = conformal_quantile([each for n in order[:fitted] for each in scores[n]], alpha)
        outcomes.append(pools.outcome(rule, threshold, order[fitted:]))
    searches, found, covered, passages = np.transpose(outcomes)
    coverage = 100 * covered / (searches if rule.guarantee == "marginal" else found)
    low, high = np.percentile(coverage, [5, 95])
    return (
        f"{coverage.mean():.2f} ± {coverage.std(ddof=1) / SPLITS**0.5:.2f}",
        f"{low:.1f} to {high:.1f}",
        f"{(passages / searches).mean():.2f}",
    )


def replay(before, after, track, fitted, seed):
    """The counts of each step. The calibration questions are never replayed."""
    rng, rule = np.random.default_rng(seed), SetRule()
    calibration, training = np.split(rng.permutation(len(before.examples)), [fitted])
    calibrator = Calibrator(AciConfig(), RetrievalConfig(track=track), seed)
    calibrator.start(rule.evidence_scores(before.pick(calibration)), [])
    for step in range(STEPS):
        pools, rows = (
            before if step < STEPS // 2 else after,
            rng.choice(training, SEARCHES_PER_STEP),
        )
        yield pools.outcome(rule, calibrator.threshold(0), rows)
        calibrator.track(0, rule.evidence_scores(pools.pick(rows)))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


async def record(config, sets):
    searcher, pools = DirectSearcher(config), {}
    for name, questions in sets.items():
        searches = [each.searches[0] for each in await searcher.search(questions, KEEP_POOL)]
        pools[name] = Pools([(each.similarities, each.evidence_rank) for each in searches])
    return pools


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/coverage"), help="keeps the index")
    options = parser.parse_args()

    corpus, index = options.work / "corpus.jsonl", f"index={options.work / 'index'}"
    options.work.mkdir(parents=True, exist_ok=True)
    corpus.write_bytes(b"".join((options.data / s / "corpus.jsonl").read_bytes() for s in SETS))
    if cas(["index", f"corpus={corpus}", index]):
        raise SystemExit(1)
    config = load_config([index])
    sets = {name: read_questions(options.data / name / "questions.jsonl") for name in SETS}
    sets["nq, four words"] = [
        replace(each, question=" ".join(each.question.split()[:4])) for each in sets["nq"]
    ]
    pools = asyncio.run(record(config, sets))
    pools["both"] = Pools(pools["nq"].examples + pools["hotpotqa"].examples)
    # As many as a default run on the NQ questions fits its threshold on.
    calibration = split_questions(sets["nq"], config.splits).calibration
    fitted = len(divide_calibration(calibration, config)[0])

    print(f"\n{SPLITS} splits, {fitted} calibration questions; coverage given the pool")
    row("Questions", "Rule", "Target", "Mean ± standard error", "90% of splits", "Passages")
    for name in (*SETS, "both"):
        found = np.isfinite(pools[name].ranks)
        first = np.mean(pools[name].ranks[found] == 0)
        row(name, f"pool recall {found.mean():.2%}", f"first passage {first:.2%}")
        for rule in (SetRule("aps"), SetRule("lac")):
            for alpha in (0.2, 0.1, 0.05):
                figures = over_splits(pools[name], rule, alpha, fitted)
                row(name, rule.name, f"{1 - alpha:.0%}", *figures)
    for rule in (SetRule("aps_inclusive"), SetRule("top_k")):
        row("nq", rule.name, "95%", *over_splits(pools["nq"], rule, 0.05, fitted))

    print("\nMarginal coverage, 1,000 calibration questions")
    for name in ("aps", "lac"):
        row("nq", name, "97.5%", *over_splits(pools["nq"], SetRule(name, "marginal"), 0.025, 1000))

    print(f"\n{REPLAYS} replays of {STEPS} steps; NQ questions become their first four words")
    row("Threshold", "Steps", "Coverage given the pool", "Range", "Pool recall", "Passages")
    halves = {"all": slice(None), "before": slice(STEPS // 2), "after": slice(STEPS // 2, None)}
    for name, track in (("tracked", True), ("frozen", False)):
        shift = pools["nq"], pools["nq, four words"]
        counts = np.array([list(replay(*shift, track, fitted, seed)) for seed in range(REPLAYS)])
        for steps, span in halves.items():
            searches, found, covered, passages = counts[:, span].sum(1).T
            coverage, recall = covered / found, found.sum() / searches.sum()
            spread = f"{coverage.min():.1%} to {coverage.max():.1%}"
            shown = f"{passages.sum() / searches.sum():.2f}"
            row(name, steps, f"{coverage.mean():.1%}", spread, f"{recall:.1%}", shown)


if __name__ == "__main__":
    main()
