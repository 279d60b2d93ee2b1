"""The service's statistics in Prometheus's format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from worker.db.statistics import BUCKETS, Statistics

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(statistics: Statistics) -> bytes:
    return generate_latest(_Collector(statistics))


@dataclass
class _Collector:
    statistics: Statistics

    def collect(self) -> Iterator[Metric]:
        now, tallies = self.statistics, self.statistics.tallies
        for name, meaning, value in (
            ("jobs_queued", "Jobs that wait for a worker.", now.queued),
            ("jobs_running", "Jobs that a worker has.", now.running),
            ("queue_age_seconds", "The age of the oldest queued job.", now.oldest_queued_seconds),
            ("workers", "Workers that are alive.", now.workers),
            ("worker_slots", "Jobs that they can run at once.", now.slots),
        ):
            yield GaugeMetricFamily(f"graphkiln_{name}", meaning, value)

        ended = CounterMetricFamily(
            "graphkiln_jobs_ended", "Jobs by their outcome.", labels=["status", "code"]
        )
        for status, by_code in {"succeeded": {"": 0.0}, **tallies.get("ended", {})}.items():
            for code, count in by_code.items():
                ended.add_metric([status, code], count)
        yield ended

        hits = tallies.get("cached", {}).get("", {}).get("", 0)
        yield CounterMetricFamily("graphkiln_cache_hits", "Jobs answered from the cache.", hits)

        stages = HistogramMetricFamily(
            "graphkiln_stage_seconds", "Time in the queue and in each stage.", labels=["stage"]
        )
        for stage, counts in tallies.get("seconds", {}).items():
            totals = accumulate(counts.get(str(bound), 0) for bound in BUCKETS)
            buckets = list(zip(map(floatToGoString, BUCKETS), totals, strict=True))
            stages.add_metric([stage], buckets, counts["sum"])
        yield stages
