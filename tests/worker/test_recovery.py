"""Processes and messages are lost for real."""

import signal

import psutil

from tests.helpers.servers import is_alive, wait_for
from tests.helpers.service import serving


def test_a_job_outlives_its_process_and_its_worker_up_to_the_cap(service, slow_model, quick_model):
    def running_attempt(number):
        service.until(job, lambda now: now["attempts"] == number and now["stage"] == "verify")
        (process,) = service.job_processes()
        return process

    job = service.submit(slow_model)
    running_attempt(1).kill()
    second = running_attempt(2)
    (worker,) = service.process.children()
    worker.kill()
    wait_for(lambda: not is_alive(second))
    running_attempt(3).kill()
    assert service.finished(job)["error"]["code"] == "worker_lost"
    assert service.finished(service.submit(quick_model))["status"] == "succeeded"


def test_a_lost_message_a_restart_and_ctrl_c(tmp_path, quick_model, slow_model):
    with serving(tmp_path, "--workers=0") as api:
        quick, slow = api.submit(quick_model), api.submit(slow_model)
    messages = list((tmp_path / "data" / "messages").iterdir())
    assert len(messages) == 2
    for message in messages:
        message.unlink()

    with serving(tmp_path) as service:
        assert service.finished(quick)["status"] == "succeeded"
        service.until(slow, lambda now: now["stage"] == "verify")
        family = service.process.children(recursive=True)
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(30) == 0
        psutil.wait_procs(family, timeout=5)
        assert len(family) == 4 and not any(map(is_alive, family))
    assert list((tmp_path / "data" / "work").iterdir()) == []

    with serving(tmp_path, "--workers=0") as api:
        assert (api.poll(slow)["status"], api.poll(slow)["attempts"]) == ("queued", 0)
        assert api.artifact(quick, "model.tflite")[4:8] == b"TFL3"
