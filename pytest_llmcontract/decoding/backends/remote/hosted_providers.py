"""Makes pydantic-ai's model for `PROVIDER:NAME`. Which providers there are is for pydantic-ai to know."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
from pydantic_ai import exceptions, models, providers

from pytest_llmcontract.decoding.backends.remote.endpoint import ServerSettings
from pytest_llmcontract.decoding.backends.remote.secrets import Secrets
from pytest_llmcontract.values import UserError

_ADDRESS_PARAMETERS = ("base_url", "api_base", "azure_endpoint")
_NO_KEY = "api-key-not-set"
_PROFILE = {
    # A model newer than pydantic-ai is the usual candidate. The probe will show whether it takes a schema.
    "supports_json_schema_output": True,
    # Tags that no model writes, so that pydantic-ai cuts nothing out of an answer.
    "thinking_tags": ("<\0thinking>", "</\0thinking>"),
}
# The SDKs add these to each request, as a "Name: value" on each line.
_HEADER_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")


def provider_model(settings: ServerSettings, http: httpx2.AsyncClient, secrets: Secrets) -> models.Model:
    provider, _, name = settings.name.partition(":")
    if not name:
        raise UserError(f'a hosted model is named PROVIDER:NAME, as in "openai:{settings.name.rstrip(":")}"')
    for variable in _HEADER_VARIABLES:
        for line in os.environ.get(variable, "").splitlines():
            header, _, value = line.partition(":")
            # The last word, since a scheme such as "Bearer" may come first.
            secrets.add_setting(header, value.strip().rpartition(" ")[2])
    try:
        made = _provider(provider, settings, http, secrets)
        kind: Callable[..., models.Model] = type(models.infer_model(settings.name, lambda _: made))
        return kind(name, provider=made, profile=_PROFILE)
    except (ImportError, exceptions.UserError) as error:
        # These say which package to install, or which variable to set.
        raise UserError(f'model "{settings.name}": {secrets.quote(str(error))}') from None


def _provider(
    name: str, settings: ServerSettings, http: httpx2.AsyncClient, secrets: Secrets
) -> providers.Provider[Any]:
    try:
        provider_class = providers.infer_provider_class(name)
    except ValueError:
        raise UserError(
            f'model "{settings.name}": pydantic-ai has no provider "{name}". For a model on a server, give url'
        ) from None
    secrets.add(provider_class.credential_from_env())
    make: Callable[..., providers.Provider[Any]] = provider_class
    if name.startswith("gateway/"):
        from pydantic_ai.providers.gateway import gateway_provider

        make = partial(gateway_provider, name.removeprefix("gateway/"))
    accepted = inspect.signature(make).parameters
    arguments: dict[str, Any] = {}

    def give(setting: str, value: object, *parameters: str) -> None:
        if not (parameter := next((each for each in parameters if each in accepted), None)):
            raise UserError(f'model "{settings.name}": the provider "{name}" does not take {setting}')
        arguments[parameter] = value

    if settings.extra_body or "http_client" in accepted:
        give("extra_body", http, "http_client")
    if key := settings.key():
        give("api_key_env", key, "api_key")
    if settings.url:
        # The HTTP client adds the rest, which an SDK would mangle or log.
        give("url", str(settings.address().copy_with(userinfo=b"", query=None, fragment=None)), *_ADDRESS_PARAMETERS)
    try:
        return make(**arguments)
    except exceptions.UserError:
        if key or provider_class.credential_from_env() or "api_key" not in accepted:
            raise
        if settings.url:
            # A proxy may need no key. If it does, its 401 says so.
            return make(**arguments, api_key=_NO_KEY)
        if make is not provider_class or not (variables := provider_class.credential_env_vars):
            raise
        cure = f"Set {' or '.join(variables)}, or name another environment variable in api_key_env"
        raise UserError(f'model "{settings.name}" needs a key. {cure}') from None
