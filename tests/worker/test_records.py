import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from worker.compilation import Outcome
from worker.config import Config
from worker.database import open_database
from worker.records import Records, new_id
from worker.tables import Base

FILE = {"name": "m", "key": "k", "size": 1, "sha256": "0"}


@pytest.fixture
def config(tmp_path):
    return Config(data_dir=tmp_path, lease_seconds=0.01, max_attempts=2)


@pytest.fixture
def records(config):
    return Records(open_database(config), config)


@pytest.fixture
def job(records):
    return records.create(new_id(), {}, FILE, None).id


def test_migrations_make_the_tables_that_the_code_expects(config):
    with open_database(config).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_one_of_many_claims_wins(records, job):
    with ThreadPoolExecutor(8) as pool:
        assert sum(lease is not None for lease in pool.map(records.claim, [job] * 8)) == 1


def test_a_worker_that_outlived_its_lease_writes_nothing(records, job):
    stale = records.claim(job)
    time.sleep(0.02)
    assert records.expire_leases() == [job]
    assert records.finish(records.claim(job), Outcome(None), [FILE])
    assert not records.renew(stale, "verify") and not records.finish(stale, Outcome(None), [])
    assert (records.get(job).status, records.get(job).artifacts) == ("succeeded", [FILE])


def test_attempts_are_capped_but_a_release_is_free(records, job):
    assert records.release(records.claim(job))
    assert records.abandon(records.claim(job)) == [job]
    assert records.abandon(records.claim(job)) == []
    assert (records.get(job).status, records.get(job).error_code) == ("failed", "worker_lost")


def test_a_cancelled_job_stays_cancelled(records, job):
    lease = records.claim(job)
    records.cancel(job)
    assert not records.finish(lease, Outcome(None), []) and not records.release(lease)
    assert records.claim(job) is None and records.get(job).status == "cancelled"


def test_only_the_oldest_waiting_jobs_are_published_again(records, job):
    later = records.create(new_id(), {}, FILE, None).id
    assert records.take_unpublished(timedelta(hours=1), 5) == []
    time.sleep(0.2)
    patience = timedelta(seconds=0.2)
    assert [records.take_unpublished(patience, 1) for _ in range(2)] == [[job], [later]]
