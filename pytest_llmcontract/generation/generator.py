"""The first stage: a batch of attempts to their generations, through the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from pytest_llmcontract.generation.arms import Attempt
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.gold import gold_generation
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import Decoder, Generation, Json, Model, Request, UserError

GetDecoder = Callable[[Model], Decoder]
CaseArm = tuple[str, str]
"""A case's ID, and an arm's name."""

_NO_ANSWER = "the decoder gave no answer to this request"


@dataclass
class GenerationLog:
    """What it took to get some generations."""

    generated: int = 0
    cached: int = 0
    decoders: dict[str, Mapping[str, Json]] = field(default_factory=dict)
    """By arm, what its decoder says of itself."""
    served_models: dict[str, set[str]] = field(default_factory=dict)
    """By arm, what has really answered: the models that a server names, or the function."""
    notes: set[str] = field(default_factory=set)
    failed_models: dict[CaseArm, str] = field(default_factory=dict)
    """The outputs whose error is a whole model's, and no one case's, each with that model's name."""

    def add(self, other: "GenerationLog") -> None:
        self.generated += other.generated
        self.cached += other.cached
        self.decoders |= other.decoders
        self.notes |= other.notes
        self.failed_models |= other.failed_models
        for arm, names in other.served_models.items():
            self.served_models.setdefault(arm, set()).update(names)


@dataclass(frozen=True)
class Generator:
    cache: GenerationCache
    progress: Progress = field(default_factory=Progress)
    trace: bool = False
    take_turn: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Held while a device decodes."""

    def generate(
        self, attempts: Sequence[Attempt], decoders: GetDecoder, log: GenerationLog, title: str
    ) -> list[Generation]:
        by_model: dict[Model | None, list[int]] = {}
        for index, attempt in enumerate(attempts):
            by_model.setdefault(attempt.arm.model, []).append(index)
        found: dict[int, Generation] = {}
        for model, indices in by_model.items():
            own = [attempts[index] for index in indices]
            if model is None:
                made = [gold_generation(attempt.arm.contract, attempt.case) for attempt in own]
            else:
                requests = [attempt.request(trace=self.trace) for attempt in own]
                made = self.answer(model, requests, decoders, log, title, [attempt.arm.name for attempt in own])
            found.update(zip(indices, made, strict=True))
        return [found[index] for index in range(len(attempts))]

    def answer(
        self,
        model: Model,
        requests: list[Request],
        decoders: GetDecoder,
        log: GenerationLog,
        title: str,
        arms: Sequence[str] = (),
    ) -> list[Generation]:
        """`arms` names each request's arm for the log, where the model is told another name."""
        arms = arms or [request.arm for request in requests]
        done: dict[int, Generation] = {}
        fault = _NO_ANSWER
        try:
            with _guard(decoders, model):
                decoder = decoders(model)
            with _guard(decoder, model):
                for arm in set(arms):
                    log.decoders[arm] = decoder.describe()
                    log.served_models.setdefault(arm, set()).update(filter(None, [getattr(decoder, "identity", None)]))
                device = getattr(decoder, "device", None)
                with self.take_turn(device) if device else nullcontext():
                    done.update(self._decode(decoder, requests, log, title))
        except UserError as error:
            fault = str(error)
            log.failed_models |= {(r.case_id, arms[n]): model.name for n, r in enumerate(requests) if n not in done}
        for index, generation in done.items():
            if generation.served_model:
                log.served_models.setdefault(arms[index], set()).add(generation.served_model)
        log.notes.update(self.cache.notes, (each.note for each in done.values() if each.note))
        return [done.get(index) or Generation(error=fault) for index in range(len(requests))]

    def _decode(
        self, decoder: Decoder, requests: list[Request], log: GenerationLog, title: str
    ) -> Iterator[tuple[int, Generation]]:
        keys = [decoder.cache_key(request) for request in requests]
        missing = []
        for index, key in enumerate(keys):
            if key and (kept := self.cache.get(key)):
                log.cached += 1
                yield index, kept
            else:
                missing.append(index)
        if not missing:
            return
        with self.progress.task(title, "output", len(missing)) as update:
            for count, (place, generation) in enumerate(decoder.generate([requests[i] for i in missing]), 1):
                if key := keys[missing[place]]:
                    self.cache.put(key, generation)
                log.generated += 1
                update(count, len(missing))
                yield missing[place], generation


def _guard(callee: object, model: Model) -> AbstractContextManager[None]:
    """What a plugin's decoder raises is its model's error. What ours raise, but for UserError, is our bug."""
    is_ours = type(callee).__module__.startswith("pytest_llmcontract.")
    return nullcontext() if is_ours else guarded(f'the decoder of "{model.name}"', None)
