from queue import Empty

import pytest

from worker.config import Config
from worker.queue.broker import make_celery, publish


def test_the_folder_broker_keeps_order_and_passes_over_a_damaged_message(tmp_path):
    celery = make_celery(Config(data_dir=tmp_path))
    (tmp_path / "messages" / "0_empty.graphkiln.msg").touch()
    for job_id in ("first", "second"):
        publish(celery, job_id)
    with (
        celery.connection_for_read() as connection,
        connection.SimpleQueue("graphkiln", no_ack=True) as queue,
    ):
        assert [queue.get_nowait().payload[0] for _ in range(2)] == [["first"], ["second"]]
        with pytest.raises(Empty):
            queue.get_nowait()
    assert list((tmp_path / "messages").iterdir()) == []


def test_another_programs_celery_variable_does_not_move_the_broker(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://theirs.example")
    celery = make_celery(Config(broker_url="rediss://ours.example"))
    connections = celery.connection_for_read(), celery.connection_for_write()  # Neither is opened.
    assert [connection.hostname for connection in connections] == ["ours.example"] * 2
