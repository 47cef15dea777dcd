"""Each guarantee in plain words, or why it cannot be given."""

import math

from cas_dist.calibration.answering import Answering
from cas_dist.calibration.threshold import Calibration
from cas_dist.config import AbstentionConfig
from cas_dist.conformal import answers_needed


def evidence_promise(calibration: Calibration | None) -> str:
    if calibration is None:
        return "No promise on evidence: each search shows a fixed number of passages."
    if calibration.shortfall:
        return (
            f"No promise on evidence, so searches show their whole pool: {calibration.shortfall}. "
            "Calibrate on more questions, or raise retrieval.alpha."
        )
    given = ""
    if calibration.guarantee == "conditional":
        given = f", provided that it is among the retriever's best {calibration.pool_size} passages"
    labelled = " (model-labelled)" if "teacher" in calibration.label_sources else ""
    return (
        f"Promise on evidence: for questions like the {calibration.n} it was calibrated on, the "
        f"first search shows evidence{labelled} at least {_percent(1 - calibration.alpha)} of the "
        f"time{given}."
    )


def answer_promise(answering: Answering | None, config: AbstentionConfig) -> str:
    if answering is None:
        return "No promise on answers: none was fitted. `cas calibrate run=DIR` fits one."
    wanted = f"at most {_percent(config.max_error)} of the answers given are wrong"
    if (threshold := answering.threshold(config)) is not None:
        return (
            f"Promise on answers: it answers only above confidence {threshold:.3f}. For questions "
            f"like the {answering.questions} it was calibrated on, {wanted}. The chance that "
            f"calibration misjudged this is at most {_percent(config.delta)}."
        )
    text = (
        "No promise on answers, so none is held back: "
        f"{answering.questions} calibration questions could not show that {wanted}."
    )
    if answering.questions < (needed := answers_needed(config.max_error, config.delta)):
        text += f" That takes {needed}, even if all are answered right."
    if (lowest := math.ceil(100 * answering.abstention.lowest_error(config.delta))) < 100:
        text += f" It can promise abstention.max_error={lowest / 100:g}."
    return text


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
