"""What is part of a command's identity."""

import pytest
from providers import KEY

from evalledger.identity.programs import Program
from evalledger.ledger.definitions import Definition


def identity(folder, *command, variables=None, **options):
    return Definition(Program(command, folder, folder, variables or {}, **options).parts)


def spellings(folder, name, value):
    flag = "--" + name.lower().replace("_", "-")
    return [
        identity(folder, "run", variables={name: value}),
        identity(folder, "run", flag, value),
        identity(folder, "run", f"{flag}={value}"),
        identity(folder, "run", f"--env={name}={value}"),
    ]


@pytest.mark.parametrize(
    ("name", "one", "other", "counts"),
    [
        ("PROMPT_KEY", "greeting-v1", "greeting-v2", True),
        ("STOP_TOKEN", "END1", "END2", True),
        ("TENANT_KEY", "AcmeWestEurope2024", "AcmeEastEurope2024", True),
        ("SECRET_NAME", "staging-db", "production-db", True),
        ("DB_PASSWORD", "swordfish", "hunter2", False),
        ("SHOP_AUTH_TOKEN", "swordfish", "hunter2", False),
        ("SHOP_KEY", KEY, KEY + "2", False),
        ("SHOP_KEY", "from-the-environment", "rotated-in-the-environment", False),
        ("SHOP_KEY", "9f8e7d6c5b4a39281706f5e4d3c2b1a0", "xK3vQ9mZp2LrT7wYb4Nc", False),
    ],
)
def test_only_a_credential_is_left_out_and_no_doubtful_text_is_kept(
    tmp_path, monkeypatch, name, one, other, counts
):
    monkeypatch.setenv("OLD_TOKEN", "from-the-environment")
    monkeypatch.setenv("NEW_TOKEN", "rotated-in-the-environment")

    for a, b in zip(spellings(tmp_path, name, one), spellings(tmp_path, name, other), strict=True):
        assert (a.hash != b.hash) == counts and one not in str(a)


def test_a_random_value_under_an_ordinary_name_counts(tmp_path):
    one, other = (identity(tmp_path, "run", "--commit", digit * 40) for digit in "ab")

    assert one.hash != other.hash
