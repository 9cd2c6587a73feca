import pytest
from pydantic import BaseModel, Field

from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from tests.fakes.claude import Disconnect, HttpError, SetStopReason, respond_in_order
from tests.support.claude_calls import ANA, MIDNIGHT, load_todays_usage, make_client, make_ledger


class Pet(BaseModel):
    name: str = Field(max_length=10)


class Household(BaseModel):
    pets: list[Pet] = Field(max_length=3)
    town: str | None


def generate_household(client):
    return client.generate_structured(
        Household, instructions="List the pets.", data="My cat is Miso.", owner=ANA, purpose="learning"
    )


async def test_a_constrained_schema_uses_the_memory_model_and_is_billed_to_its_purpose(server, client, redis):
    server.on_structured = respond_in_order({"pets": [{"name": "Miso"}]})
    assert await generate_household(client) == Household(pets=[Pet(name="Miso")], town=None)
    [request] = server.structured_requests
    [entry] = (await load_todays_usage(redis)).entries
    assert request.model == "claude-haiku-5-5"
    assert request.schema_title == "Household"
    assert request.user_text == "My cat is Miso."
    assert (entry.payer, entry.purpose) == (ANA, "learning")


@pytest.mark.parametrize(
    "response",
    [
        ['{"pets": [{"na', SetStopReason("max_tokens")],
        [{}, SetStopReason("refusal")],
        [{}, SetStopReason("schema_enforcement_failed")],
        {"pets": [{"name": "Miso the Magnificent"}]},
        "",
        HttpError(413),
    ],
)
async def test_the_reason_for_invalid_output_does_not_quote_the_output(server, client, response):
    server.on_structured = respond_in_order(response)
    with pytest.raises(InvalidOutputError) as exc_info:
        await generate_household(client)
    assert "Miso" not in exc_info.value.reason


async def test_an_interrupted_structured_stream_is_retried(server, client):
    server.on_structured = respond_in_order(['{"pets": [', Disconnect()], {"town": "Porto"})
    assert (await generate_household(client)).town == "Porto"


@pytest.mark.parametrize("status", [529, 401])
async def test_an_outage_or_invalid_key_raises_model_unavailable(server, client, status):
    server.on_structured = respond_in_order(HttpError(status))
    with pytest.raises(ModelUnavailableError):
        await generate_household(client)


async def test_a_server_that_rejects_every_request_raises_model_unavailable(server, client):
    server.on_structured = respond_in_order(HttpError(400, "output_config: Extra inputs are not permitted"))
    with pytest.raises(ModelUnavailableError, match="TACTFUL_MEMORY_MODEL"):
        await generate_household(client)


async def test_a_rejection_caused_by_the_data_raises_invalid_output(server, client):
    server.on_structured = lambda request: HttpError(400) if "Miso" in request.user_text else None
    with pytest.raises(InvalidOutputError, match="rejected"):
        await generate_household(client)


async def test_a_reached_cap_raises_model_unavailable_with_the_reset_time(server, redis):
    async with make_client(server.url, make_ledger(redis, member=0)) as client:
        with pytest.raises(ModelUnavailableError) as exc_info:
            await generate_household(client)
    assert (exc_info.value.retry_at, server.requests) == (MIDNIGHT, [])
