"""Where a webhook may go. These checks open no connection."""

import pytest
from pydantic import ValidationError

from worker.config import Config
from worker.errors import Refusal
from worker.queue.webhooks import check_destination

PREFIXES = "https://ci.example/hooks, http://other.example:81"
CONFIG = Config(webhook_prefixes=PREFIXES, webhook_secret=f"whsec_{'A' * 32}")


@pytest.mark.parametrize(
    "url",
    [
        "https://ci.example/hooks",
        "https://CI.example:443/hooks/a?b=..",
        "http://other.example:81/a",
    ],
)
def test_a_url_under_a_prefix_is_allowed_only_while_it_is_listed(url):
    check_destination(url, CONFIG)
    with pytest.raises(Refusal):
        check_destination(url, Config())


@pytest.mark.parametrize(
    "url",
    [
        "http://ci.example/hooks",
        "https://ci.example:444/hooks",
        "https://ci.example/hooks-admin",
        "https://ci.example.else.example/hooks",
        "https://ci.example@else.example/hooks",
        "https://ci.example/hooks/../admin",
        "https://ci.example/hooks/%2E%2E/admin",
        "https://ci.example/hooks/..;/admin",
        "http://other.example:810/",
        "https://[",
        "/hooks",
    ],
)
def test_any_other_url_is_refused(url):
    with pytest.raises(Refusal):
        check_destination(url, CONFIG)


@pytest.mark.parametrize("secret", [None, "whsec_c2hvcnQ=", "not base64"])
def test_webhooks_need_a_strong_secret(secret):
    with pytest.raises(ValidationError, match="webhook_secret"):
        Config(webhook_prefixes=PREFIXES, webhook_secret=secret)
