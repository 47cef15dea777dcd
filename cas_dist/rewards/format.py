"""The reward of the CAS paper: exact match, with a part for following the grammar."""


def format_reward(*, correct: bool, valid: bool, answered: bool, weight: float = 0.2) -> float:
    if correct:
        return 1.0 if valid else 1.0 - weight
    if valid:
        return weight
    return weight / 2 if answered else 0.0
