"""The rewards of the CAR paper. A missing confidence earns the least that its answer could."""


def brier_reward(correct: bool, confidence: float | None, weight: float = 1.0) -> float:
    return correct - weight * _squared_error(correct, confidence)


def mscr_reward(
    correct: bool, confidence: float | None, right_weight: float = 1.0, wrong_weight: float = 1.0
) -> float:
    """Any right answer beats any wrong one. Honesty pays best only when the weights are equal."""
    error = _squared_error(correct, confidence)
    return 1 + right_weight * (1 - error) if correct else -wrong_weight * error


def _squared_error(correct: bool, confidence: float | None) -> float:
    return 1.0 if confidence is None else (confidence - correct) ** 2
