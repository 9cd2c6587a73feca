"""Scripts the model that reviews an erasure, and reads what it was sent."""

import json

REVIEW_SCHEMA = "Verdict"


def script_review(claude, *words, phrases=()):
    """Have every review name the records that contain one of `words`. Other structured requests are unaffected."""
    previous_handler = claude.on_structured

    def answer_request(request):
        if request.schema_title != REVIEW_SCHEMA:
            return previous_handler(request)
        records = json.loads(request.user_text)["records"]
        numbers = [record["number"] for record in records if any(word in record["text"] for word in words)]
        return {"revealing": numbers, "search_phrases": list(phrases)}

    claude.on_structured = answer_request


def fail_reviews(claude, response):
    """Answer every review with `response`."""
    previous_handler = claude.on_structured
    claude.on_structured = lambda request: (
        response if request.schema_title == REVIEW_SCHEMA else previous_handler(request)
    )


def list_review_inputs(claude):
    requests = (request for request in claude.structured_requests if request.schema_title == REVIEW_SCHEMA)
    return [json.loads(request.user_text) for request in requests]


def list_reviewed_texts(claude):
    return [record["text"] for data in list_review_inputs(claude) for record in data["records"]]


async def list_withheld_texts(bot, user="ana", workspace="W1"):
    owners = await bot.services.memory_store.list_linked_owners(bot.get_owner(user, workspace))
    return [item.text for item in await bot.services.withheld_item_finder.list_withheld_items(owners)]


async def erase_withheld_items(bot, **options):
    """Press Erase in `/memory review` until it offers nothing more."""
    while (panel := await bot.run_command("memory review", **options)).rows and panel.rows[0].buttons[
        0
    ].label == "Erase":
        await bot.run_command(panel.rows[0].buttons[0].command_line, **options)
