"""A generated world of invented people and towns, which no model can know without searching."""

import random
from collections.abc import Iterator
from itertools import islice, product

from cas_dist.data.records import Passage, Question

ONSETS = ["B", "D", "F", "G", "H", "K", "L", "M", "N", "P", "R", "S", "T", "V", "Br", "Tr", "Z"]
MIDDLES = ["al", "an", "ar", "el", "en", "er", "il", "in", "ol", "on", "or", "ul", "am", "ev"]
ENDINGS = ["a", "o", "is", "en", "by", "ton", "wick", "mar", "da", "us", "et", "ley", "ford"]
TRADES = ["potter", "weaver", "baker", "sailor", "painter", "miller", "tailor", "mason", "judge"]
GOODS = ["salt", "wool", "copper", "honey", "timber", "glass", "cheese", "paper", "silk", "tea"]
MISSING_SHARE = 0.05

PERSON_FACTS = {
    "trade": ("{name} works as a {trade}.", "What is the job of {name}?"),
    "birthplace": ("{name} was born in {birthplace}.", "Where was {name} born?"),
    "teacher": ("{name} was taught by {teacher}.", "Who was the teacher of {name}?"),
}
TOWN_FACTS = {
    "river": ("The town lies on the river {river}.", "Which river runs through {name}?"),
    "year": ("It was founded in {year}.", "When was {name} founded?"),
    "goods": ("Its traders sell {goods}.", "What is sold in {name}?"),
}


def generate_world(people: int) -> tuple[list[Passage], list[Question]]:
    """A corpus, and one-hop and two-hop questions. The evidence for a few is left out."""
    rng = random.Random(people)
    words = ["".join(parts) for parts in product(ONSETS, MIDDLES, ENDINGS)]
    rng.shuffle(words)
    fresh = iter(words)
    towns = {
        name: {
            "river": rng.choice(words),
            "year": str(rng.randrange(1100, 1900)),
            "goods": rng.choice(GOODS),
        }
        for name in islice(fresh, people // 4)
    }
    # Few given and family names for many people, so that a search finds near misses.
    given, family = (list(islice(fresh, 2 * int(people**0.5))) for _ in range(2))
    names = [" ".join(pair) for pair in rng.sample(list(product(given, family)), people)]
    persons = {
        name: {
            "trade": rng.choice(TRADES),
            "birthplace": rng.choice(list(towns)),
            "teacher": rng.choice(words),
        }
        for name in names
    }

    passages, asked = [], []
    for entities, templates in ((persons, PERSON_FACTS), (towns, TOWN_FACTS)):
        for name, facts in entities.items():
            told = [sentence.format(name=name, **facts) for sentence, _ in templates.values()]
            passages.append(Passage(_id(name), name, " ".join(rng.sample(told, len(told)))))
            for fact in rng.sample(list(templates), 2):
                asked.append((templates[fact][1].format(name=name), facts[fact], [name]))
    for name, facts in persons.items():
        town, fact = facts["birthplace"], rng.choice(list(TOWN_FACTS))
        wording = TOWN_FACTS[fact][1].format(name=f"the birthplace of {name}")
        asked.append((wording, towns[town][fact], [name, town]))

    corpus = rng.sample(passages, round(len(passages) * (1 - MISSING_SHARE)))
    corpus += _distractors(list(towns), rng)
    questions = [
        Question(f"q{number}", wording, (answer,), tuple(map(_id, evidence)))
        for number, (wording, answer, evidence) in enumerate(asked)
    ]
    return corpus, questions


def _distractors(towns: list[str], rng: random.Random) -> Iterator[Passage]:
    """Passages that name a town, a year and goods, and answer nothing."""
    for town in towns:
        title, year, goods = f"{town} Fair", rng.randrange(1100, 1900), rng.choice(GOODS)
        yield Passage(_id(title), title, f"The fair began in {year}. Its prize is {goods}.")


def _id(title: str) -> str:
    return title.lower().replace(" ", "-")
