"""Synthetic logs of events."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
GENRES = ["Action", "Comedy", "Drama", "Horror"]


def ratings(users=60, movies=80, count=900, taste=1.0, seed=0):
    """Ids count from 1 on both sides. With the chance `taste`, a user rates a movie whose id is theirs modulo 4."""
    random = np.random.default_rng(seed)
    who, what = random.integers(users, size=count), random.integers(movies, size=count)
    what = np.where(random.random(count) < taste, what - what % 4 + who % 4, what)
    times = 1.7e9 + random.permutation(count) * 100.25
    return pd.DataFrame(
        {"userId": who + 1, "movieId": what + 1, "rating": random.integers(1, 6, count), "timestamp": times}
    )


def movies(count=80):
    ids = np.arange(count)
    genres = [GENRES[movie % 4] + "|Cult" * (movie % 3 == 0) for movie in range(count)]
    return pd.DataFrame({"movieId": ids + 1, "title": [f"Film {movie}" for movie in ids], "genres": genres})


def payments(accounts=80, count=2400, seed=0):
    """A log over 240 days, and labels every 40: did the account receive a large payment in the 40 days before?"""
    random = np.random.default_rng(seed)
    payer, payee = random.integers(accounts, size=(2, count))
    payer = np.where(payer == payee, (payer + 1) % accounts, payer)
    days, is_large = random.random(count) * 240, random.random(count) < 0.08
    log = pd.DataFrame({"payer": payer, "payee": payee}).map("A{}".format)
    log["amount"] = (random.random(count) * 50 + 900 * is_large).round(2)
    log["sent_at"] = (START + pd.to_timedelta(days, "D")).round("s")
    rows = [
        (f"A{account}", START + pd.Timedelta(day, "D"), int(recent[payee == account].any()))
        for day in range(40, 201, 40)
        for recent in [is_large & (day - 40 <= days) & (days < day)]
        for account in range(accounts)
    ]
    return log, pd.DataFrame(rows, columns=["id", "time", "label"])


def write_exports():
    """The files that docs/events.md starts from."""
    log, labels = payments()
    files = {"ratings": ratings(), "movies": movies(), "transfers": log, "defaults": labels}
    for name, table in files.items():
        table.to_csv(f"{name}.csv", index=False)
