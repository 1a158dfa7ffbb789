"""The hosted back end: `PROVIDER:NAME`, through pydantic-ai's model layer."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

from pytest_llmcontract.decoding.backends import BACKENDS, Resources
from pytest_llmcontract.decoding.backends.remote.caller import Caller
from pytest_llmcontract.decoding.backends.remote.endpoint import ServerSettings
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets, public_url
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.values import Generation, Json, Model, Request, UserError


class HostedDecoder:
    def __init__(self, model: Model, resources: Resources) -> None:
        self._settings = ServerSettings.of(model)
        self._url = self._settings.address() if model.url else None
        self._batch = resources.batch
        self._caller: Caller | None = None

    def describe(self) -> Mapping[str, Json]:
        return {
            "backend": "hosted",
            "url": self._url and public_url(self._url),
            "revision": self._settings.cache_version,
        }

    def cache_key(self, request: Request) -> str | None:
        model = self._settings
        if model.cache_version is None:
            return None
        reasoning = model.reasoning and [model.reasoning.end, model.reasoning.max_tokens]
        settings = ["hosted", model.url, model.name, model.cache_version, model.extra_body, reasoning]
        return digest([settings, request.sampling(), request.sample])

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Generation]]:
        # pydantic-ai warns of the settings that it leaves out. The notes say so, and -W error must not stop the run.
        with warnings.catch_warnings(action="ignore"):
            self._caller = self._caller or self._connect()
            yield from self._caller.generate(requests)

    def list_price(self, prompt_tokens: int, tokens: int) -> float | None:
        """What a call costs in dollars, by the table that comes with genai-prices. None for a model that it lacks."""
        from genai_prices import Usage, calc_price

        provider, _, name = self._settings.name.removeprefix("gateway/").partition(":")
        try:
            price = calc_price(Usage(input_tokens=prompt_tokens, output_tokens=tokens), name, provider_id=provider)
        except LookupError:
            return None
        return float(price.total_price)

    def close(self) -> None:
        if self._caller:
            self._caller.close()

    def _connect(self) -> Caller:
        """Not done sooner, since the imports take seconds and a cached run needs no key."""
        try:
            from pytest_llmcontract.decoding.backends.remote.hosted_endpoint import HostedEndpoint
        except ImportError as error:
            if (error.name or "").partition(".")[0] not in ("pydantic_ai", "httpx2"):
                raise
            command = BACKENDS["hosted"].install_command
            raise UserError(f"the installed pydantic-ai is too old for the hosted back end. Run: {command}") from None
        secrets = Secrets(self._url, self._settings.extra_body, self._settings.key())
        return Caller(HostedEndpoint(self._settings, secrets), secrets, self._settings.reasoning, self._batch)
