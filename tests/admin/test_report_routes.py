import json

import pytest
from sqlalchemy import update

from barrow_domain.reports.tables import tables
from tests.support.reports import RESULTS, Records
from tests.support.sidecar import ASSESSMENT, RECORDS, data, refusal, submission
from tests.support.waiting import eventually_async

LARGEST_ID = 2**63 - 1


@pytest.fixture
def records(database, redis):
    return Records(database)


def queued(redis):
    messages = map(json.loads, reversed(redis.lrange("report:queue", 0, -1)))
    return [(message["RecordId"], message["RetryCount"]) for message in messages]


async def test_answers_become_a_report(connect, records, redis, spawn):
    client = connect()
    record = data(await client.post(f"{ASSESSMENT}/create", json={"userId": 7, "assessmentTypeId": 1}))
    record_id = record["recordId"]
    for _ in range(2):
        assert data(await client.post(f"{ASSESSMENT}/submitAnswers", json=submission(record_id))) == record
    assert queued(redis) == [(record_id, 0)]
    status = data(await client.get(f"{ASSESSMENT}/getResultStatus", params=record))
    assert status == {"status": 3, "statusText": "生成中"}
    refusal(await client.get(f"{ASSESSMENT}/getResult", params=record), 40902)

    spawn("barrow", "run")
    await eventually_async(lambda: records.status(record_id) == 4)

    report = data(await client.get(f"{ASSESSMENT}/getResult", params=record))
    fields = ("categoryId", "score", "maxScore", "percentage", "rank", "starLevel")
    assert sorted(tuple(result[field] for field in fields) for result in report["results"]) == RESULTS


async def test_requests_may_be_spelled_as_dotnet_spells_them(connect, records, redis):
    records.add(LARGEST_ID, status=1, answers={}, user_id=LARGEST_ID)
    answers = [{"QuestionId": str(question), "answer_value": "3"} for question in range(1, 10)]
    body = json.dumps({"RecordID": str(LARGEST_ID), "Answers": answers, "TraceId": 1}).encode("utf-8-sig")
    client = connect()

    assert data(await client.post(f"{ASSESSMENT}/submitAnswers", content=body)) == {"recordId": LARGEST_ID}

    assert queued(redis) == [(LARGEST_ID, 0)]
    assert data(await client.get(f"{ASSESSMENT}/getResultStatus?RecordId={LARGEST_ID}"))["status"] == 3
    assert data(await client.get(f"{RECORDS}/getList?USERID={LARGEST_ID}"))["total"] == 1


async def test_bad_answers_are_refused_and_change_nothing(connect, records, redis):
    records.add(1, status=1, answers={})
    body = submission(1)
    body["answers"][3]["answerValue"] = 6
    client = connect()
    assert "question 4 is 6" in refusal(await client.post(f"{ASSESSMENT}/submitAnswers", json=body), 40000)
    refusal(await client.post(f"{ASSESSMENT}/submitAnswers", json=submission(2)), 40402)
    refusal(await client.post(f"{ASSESSMENT}/create", json={"userId": 7, "assessmentTypeId": 99}), 40002)
    assert (records.status(1), queued(redis)) == (1, [])


async def test_only_an_unfinished_record_is_regenerated(connect, records, redis):
    records.add(1, status=5)
    records.add(2, status=4)
    records.add(3, status=5, is_deleted=True)
    admin = connect()

    async def regenerate(record_id):
        return await admin.post(f"{RECORDS}/regenerateReport", json={"recordId": record_id})

    data(await regenerate(1))
    assert refusal(await regenerate(2), 40901) == "当前状态不允许重新生成"
    assert refusal(await regenerate(3), 40402) == "测评记录不存在"
    assert (records.status(1), queued(redis)) == (3, [(1, 0)])


async def test_a_record_that_is_being_generated_gets_409(connect, records, database):
    records.add(1)
    admin = connect()
    with database.begin() as generating:
        generating.execute(update(tables().records).values(status=4))
        refusal(await admin.post(f"{RECORDS}/regenerateReport", json={"recordId": 1}), 40900)


async def test_a_batch_says_what_it_skipped(connect, records, redis):
    records.add(1, 2, status=5)
    records.add(3, status=4)
    answer = await connect().post(f"{RECORDS}/batchRegenerateReport", json={"recordIds": [1, "2", 2, 3, 4]})
    assert data(answer) == {
        "successCount": 2,
        "skippedCount": 2,
        "skipped": [{"recordId": 3, "reason": "wrong_status"}, {"recordId": 4, "reason": "not_found"}],
    }
    assert queued(redis) == [(1, 0), (2, 0)]


async def test_a_batch_must_have_from_one_to_ten_thousand_ids(connect, sqlite):
    admin, path = connect(), f"{RECORDS}/batchRegenerateReport"
    for body in ({"recordIds": []}, {"recordIds": None}, {}, None):
        assert refusal(await admin.post(path, json=body), 40001) == "记录ID列表不能为空"
    assert "10000" in refusal(await admin.post(path, json={"recordIds": list(range(10_001))}), 40000)


async def test_the_list_filters_and_takes_a_blank_filter_for_none(connect, records):
    records.add(1, 2, 3, status=5)
    records.add(4, status=4)
    page = data(await connect().get(f"{RECORDS}/getList?status=5&userId=&assessmentTypeId=&page=&pageSize=2"))
    assert [(item["id"], item["statusText"]) for item in page["items"]] == [(3, "生成失败"), (2, "生成失败")]
    assert (page["total"], page["page"], page["pageSize"]) == (3, 1, 2)
