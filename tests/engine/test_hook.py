"""BARROW_JOB_HOOK, with the manual's own examples."""

import pytest
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import barrow
from barrow.sources.memory import Memory
from barrow.testing import sandbox
from tests.support import manual


@pytest.fixture
def hook(tmp_path, monkeypatch):
    manual.save_files("docs/tracing.md", tmp_path)
    (tmp_path / "greedy.py").write_text(
        "import contextlib\ndef swallow(*_): return contextlib.suppress(Exception)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name: monkeypatch.setenv("BARROW_JOB_HOOK", name)


def fail_once_in_each_kind_of_pipeline():
    async def coroutine(job):
        raise RuntimeError("no luck")

    once = {"retry": barrow.Backoff()}
    pipelines = [
        barrow.pipeline(Memory("a"), name="coroutine", **once)(coroutine),
        barrow.pipeline(Memory("b"), name="function", **once)(lambda job: 1 / 0),
        barrow.pipeline(Memory("e"), name="wrapper", **once)(lambda job: coroutine(job)),
        barrow.transactional(Memory("c"), name="transaction", **once)(lambda job, db: 1 / 0),
        barrow.batched(Memory("d"), name="batch", **once)(lambda jobs, db: 1 / 0),
    ]
    with sandbox(*pipelines) as box:
        for pipeline in pipelines:
            pipeline.enqueue({})
        box.run()
        return {pipeline.name: letter.id for pipeline in pipelines for letter in box.dead(pipeline)}


def test_opentelemetry_gets_a_span_for_each_job(hook):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    hook("otel_hook:traced")
    dead = fail_once_in_each_kind_of_pipeline()
    failed = [span for span in spans.get_finished_spans() if not span.status.is_ok]
    assert {span.name.split()[1]: span.attributes["messaging.message.id"] for span in failed} == dead
    assert len(dead) == 5


def test_sentry_gets_each_error_with_its_job(hook):
    events = []
    sentry_sdk.init(before_send=lambda event, _: events.append(event), default_integrations=False, dsn="")
    hook("sentry_hook:reported")
    dead = fail_once_in_each_kind_of_pipeline()
    sentry_sdk.get_global_scope().set_client(None)
    assert {event["tags"]["pipeline"]: event["tags"]["job"] for event in events} == dead
    assert len(dead) == 5


def test_a_hook_cannot_turn_a_failure_into_success(hook):
    hook("greedy:swallow")
    assert len(fail_once_in_each_kind_of_pipeline()) == 5


def test_a_hook_that_cannot_be_found_is_refused_at_start(hook):
    hook("nowhere:nothing")
    with pytest.raises(barrow.ConfigError, match="BARROW_JOB_HOOK"):
        fail_once_in_each_kind_of_pipeline()
