"""Checks that the API key can use the configured Claude models, and that the embedding model loads."""

from collections.abc import AsyncIterator

from bot.app.services import Services
from bot.doctor.results import DiagnosticResult
from bot.llm.errors import ClaudeError
from bot.spending.prices import UNKNOWN_MODEL_PRICE, PriceTable


async def check_claude(services: Services) -> AsyncIterator[DiagnosticResult]:
    settings = services.settings
    if services.claude is None:
        yield DiagnosticResult(
            "FAIL", "ANTHROPIC_API_KEY is not set, so the bot cannot reply; create a key in the Claude Console."
        )
        return
    required_models = (settings.chat_model, settings.memory_model)
    prices = PriceTable(settings.prices)
    for model in dict.fromkeys((*required_models, *settings.other_models)):
        try:
            is_confirmed = await services.claude.check_model_access(model)
        except ClaudeError as error:
            if model in required_models:
                yield DiagnosticResult("FAIL", str(error))
                return
            yield DiagnosticResult("warn", f"The access check for {model} failed; remove it from TACTFUL_OTHER_MODELS.")
            continue
        if is_confirmed:
            yield DiagnosticResult("ok", f"The API key can use {model}.")
        elif model == settings.chat_model:
            yield DiagnosticResult(
                "warn", "ANTHROPIC_BASE_URL lists no models, so none was checked; test it with `tactful chat`."
            )
        if prices.get_price(model) is UNKNOWN_MODEL_PRICE:
            yield DiagnosticResult(
                "warn", f"{model} has no known price, so spending caps assume a high one; add it to TACTFUL_PRICES."
            )


async def check_embedding(services: Services) -> AsyncIterator[DiagnosticResult]:
    if services.encoder_loader is None:
        yield DiagnosticResult("ok", "TACTFUL_EMBEDDING_MODEL is none, so recall uses keyword search only.")
        return
    services.encoder_loader.start()
    if await services.encoder_loader.wait_until_loaded():
        yield DiagnosticResult("ok", f"The embedding model {services.settings.embedding_model} loads.")
    else:
        yield DiagnosticResult("FAIL", services.encoder_loader.error_message)
