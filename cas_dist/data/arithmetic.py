"""Generated word problems, with numbers too large for a small model to work out in its head."""

import random

from cas_dist.data.records import Question

# Each wording with the expression that solves it.
PROBLEMS = [
    ("A crate holds {0} nails. How many nails are in {1} crates?", "{0} * {1}"),
    ("A mill had {1} sacks and then held {0}. How many came in?", "{0} - {1}"),
    ("A town of {0} people gains {1} and loses {2}. How many live there now?", "{0} + {1} - {2}"),
    ("Boxes take {1} eggs each. How many can be filled from {0} eggs?", "{0} // {1}"),
    ("{0} coins are shared equally among {2} people. How many are left over?", "{0} % {2}"),
    (
        "A hall has {2} rows of {1} seats, and {0} more seats outside. How many in all?",
        "{2} * {1} + {0}",
    ),
    (
        "Each of {2} ships carries {0} bales and unloads {1}. How many stay on the ships?",
        "{2} * ({0} - {1})",
    ),
    ("A field is {0} steps long and {1} steps wide. How long is its fence?", "2 * ({0} + {1})"),
]


def generate_problems(count: int) -> list[Question]:
    """Each with the program that solves it, for the warm start."""
    rng, problems = random.Random(count), []
    for number in range(count):
        wording, template = rng.choice(PROBLEMS)
        values = rng.randrange(1000, 10_000), rng.randrange(100, 1000), rng.randrange(11, 100)
        expression = template.format(*values)
        answers, program = (str(eval(expression)),), f"final_answer({expression})"
        problems.append(Question(f"q{number}", wording.format(*values), answers, request=program))
    return problems
