"""A sweep from the command and from the page."""

import json
import re
from contextlib import closing

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from app.cli.main import main
from compiler_core.progress import Progress
from tests.helpers.browser import fits_its_width, region
from tests.helpers.page import PHONE, download
from tests.helpers.service import write_heavy_model
from worker.config import Config
from worker.jobs import Jobs

pytestmark = pytest.mark.slow


def sweep(*arguments, **environment):
    return CliRunner().invoke(main, ["sweep", *map(str, arguments)], env=environment)


def test_the_command_saves_the_best_variant_here_and_from_a_server(team, showcase, tmp_path):
    model, _ = showcase
    (variants := tmp_path / "variants.yaml").write_text("- gates: {max_bytes: 1}\n")
    asked = [model, "--mode=float", f"--variants={variants}", "-o"]
    here = sweep(*asked, tmp_path / "here", "--json")
    there = sweep(*asked, tmp_path / "there", f"--server={team.url}", GRAPHKILN_API_KEY=team.key)
    assert (here.exit_code, there.exit_code) == (0, 0), here.output + there.output
    best, missed = (record := json.loads(here.stdout))["variants"]
    assert (record["best"], missed["error"]["code"]) == (best["job_id"], "gate_failed")
    assert re.search(rf"float +{best['bytes']:,} .* ms +as the source +best", there.stdout)
    files = [(tmp_path / side / "model.tflite").read_bytes() for side in ("here", "there")]
    assert files[0] == files[1] and len(files[0]) == best["bytes"]


def test_the_command_fails_if_no_variant_succeeds(team, tmp_path):
    (model := tmp_path / "model").write_text("no model")
    result = sweep(model, "--mode=none", f"--server={team.url}", GRAPHKILN_API_KEY=team.key)
    assert result.exit_code == 1 and "[unrecognized_format]" in result.stderr


def test_the_page_starts_a_sweep_and_shows_its_table_and_plots(visit, team, tmp_path):
    model = write_heavy_model(tmp_path / "model.tflite", 1, side=8)  # It has weights to quantize.
    page = visit(team, "/")
    page.get_by_label("Model", exact=True).set_input_files(model)
    page.get_by_role("button", name="Sweep all modes").click()
    expect(page.get_by_role("heading", name="Best: ")).to_be_visible()
    record = team.get(f"/v1/sweeps/{page.url[-32:]}").json()
    assert download(page, "model.tflite").read_bytes() == team.artifact(
        {"id": record["best"]}, "model.tflite"
    )
    expect(region(page, "Variants").locator("tbody tr")).to_have_count(len(record["variants"]))
    sized = [
        variant for variant in record["variants"] if variant["bytes"] and not variant["same_as"]
    ]
    assert len(sized) > 1
    for title in ("Latency", "Signal to noise"):
        plot = page.get_by_role("img", name=title)
        expect(plot.locator("g")).to_have_count(len(sized))
        expect(plot.locator(".best")).to_have_count(1)
    assert not re.search("undefined|NaN|null", page.locator("main").inner_html())
    page.set_viewport_size(PHONE)
    assert fits_its_width(page)

    page.get_by_role("link", name="See its report").click()
    page.get_by_role("link", name="part of a sweep").click()
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.get_by_role("heading", name="Best: ")).to_be_visible()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="Sweeps")).to_be_visible()
    assert team.get(f"/v1/jobs/{record['best']}").status_code == 404


def test_the_page_shows_progress_and_cancels_a_sweep(visit, idle):
    record = idle.post("/v1/sweeps", files={"model": b"model"}).json()
    with closing(Jobs(Config(data_dir=idle.data_dir))) as jobs:
        lease = jobs.records.claim(record["variants"][0]["job_id"])
        jobs.records.advance(lease, "quantize", Progress("rounding layers", 3, 1200))
    page = visit(idle, f"/#/jobs/{lease.job.id}")
    expect(page.locator("main")).to_contain_text("rounding layers: 3 of 1,200")
    page.get_by_role("link", name="Sweeps").click()
    page.get_by_role("link", name="upload").click()
    expect(region(page, "Variants")).to_contain_text("quantize, rounding layers: 3 of 1,200")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", name="Cancelled")).to_be_visible()
    assert {job["status"] for job in idle.get("/v1/jobs").json()["jobs"]} == {"cancelled"}
    counts = [event.get("progress") for event in idle.history({"id": lease.job.id})]
    assert counts == [None, None, {"what": "rounding layers", "done": 3, "total": 1200}, None]


def test_the_list_of_sweeps_fits_a_phone_and_cancels_and_deletes(visit, idle):
    name = "a_long_name" * 9
    record = idle.post("/v1/sweeps", files={"model": (name, b"model")}).json()
    page = visit(idle, "/#/sweeps", viewport=PHONE)
    row = page.get_by_role("row").filter(has_text=name)
    expect(row.get_by_text("0 of 5 ended")).to_be_in_viewport(ratio=1)
    row.get_by_role("button", name="Cancel").click()
    expect(row).to_contain_text("cancelled")
    page.on("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Delete").click()
    expect(row).to_have_count(0)
    assert idle.get(f"/v1/sweeps/{record['id']}").status_code == 404
