"""What a reader of the README and the manual has at hand. Run as a program, it writes the manual's generated table."""

import io
import re
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from tests.graphs import planted
from thanos_gnn.harness.cli import main
from thanos_gnn.models.catalog import MODELS
from thanos_gnn.sampler import support

ROOT = Path(__file__).parents[1]
SUPPORT = ROOT / "docs" / "support.md"


def blocks(page, heading, language):
    section = (ROOT / page).read_text().partition(f"## {heading}")[2].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section.replace("\\\n", ""), re.DOTALL)


def thanos_gnn(*arguments):
    with patch.object(sys, "argv", ["thanos-gnn", *arguments]), pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code, arguments


def payments_export():
    """Writes a synthetic one that begins with the manual's rows. Returns whether each unchecked account is a fraud."""
    shown = blocks("docs/data.md", "From a payments export", "csv")
    accounts, payments = (pd.read_csv(io.StringIO(text), dtype=str) for text in shown)
    graph, random = planted(), np.random.default_rng(0)
    ids, fraud, unchecked = np.array([f"A{i:04}" for i in range(300)]), graph["y"] == 0, random.random(300) < 0.3
    more = accounts.sample(300, replace=True, random_state=0).assign(account_no=ids, holder=np.char.add("Firm ", ids))
    more = more.assign(balance=graph["x"][:, 0] * 1000, is_fraud=np.where(unchecked, "", fraud * 1))
    sent = payments.sample(1500, replace=True, random_state=0)
    sent = sent.assign(payer=ids[graph["edge_index"][0]], payee=ids[graph["edge_index"][1]])
    pd.concat([accounts, more]).to_csv("accounts.csv", index=False)
    pd.concat([payments, sent]).to_csv("payments.csv", index=False)
    return pd.Series(fraud, ids)[unchecked]


def support_page():
    """Its text as it stands, above the table that the code gives."""
    return SUPPORT.read_text().partition("\n|")[0] + "\n" + support.matrix(model.part for model in MODELS.values())


if __name__ == "__main__":
    SUPPORT.write_text(support_page())
